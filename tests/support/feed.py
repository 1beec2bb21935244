"""A helper that decodes records and passes them to a monitor."""

import json
from itertools import count

from emowatch import Monitor
from emowatch.domain.records import parse_record
from emowatch.ingest.validation import accept_record
from tests.support.fakes import FakeClock, FakeEngine


class RecordFeeder:
    """Passes records to a monitor one at a time, serialized as on the worker's internal topic."""

    def __init__(self, decoder):
        self.decoder, self.engine, self.clock = decoder, FakeEngine(), FakeClock()
        self.monitor = Monitor(engine=self.engine, clock=self.clock)
        self.turns, self.events, self.skipped_count = [], [], 0
        self._offsets = count()

    def decode_record(self, record, headers=None):
        value = record if isinstance(record, bytes) else json.dumps(record).encode()
        record_id = f"offset-{next(self._offsets)}"
        return accept_record(
            value, received_time=self.clock(), source=self.decoder, record_id=record_id, headers=headers
        )

    def __call__(self, *records, headers=None):
        """Decode and score each of `records`, and return this feeder so that calls can be chained."""
        for record in records:
            accepted = self.decode_record(record, headers)
            self.skipped_count += not accepted
            result = self.monitor.save_batch(
                [parse_record(internal_record.to_json()) for internal_record in accepted]
            )
            self.turns += [applied.record for applied in result.applied if applied.record.kind == "turn"]
            self.events += result.events
        return self

    @property
    def texts(self):
        return [turn.text for turn in self.turns]

    @property
    def speaker_text_pairs(self):
        return [(turn.speaker, turn.text) for turn in self.turns]

    def get_events_of_type(self, event_type):
        return [event for event in self.events if event.type == event_type]
