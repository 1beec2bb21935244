"""Records the graph runs of an `OnnxEngine`, so that the graph or the host's code can be timed separately."""


class RecordingSession:
    """Wraps a session, and keeps the inputs and outputs of its runs."""

    def __init__(self, session):
        self.session, self.feeds, self.outputs = session, [], {}

    def run(self, output_names, feed):
        self.feeds.append(feed)
        self.outputs[feed["ids"].shape] = self.session.run(output_names, feed)
        return self.outputs[feed["ids"].shape]


def record_graph_runs(engine, batches):
    """Run `batches` through `engine`, and return the `RecordingSession` that holds their graph runs."""
    engine.session = recording = RecordingSession(engine.session)
    for batch in batches:
        engine.step(batch)
    engine.session = recording.session
    return recording
