"""Times the commands that read files, each as a whole process."""

from statistics import median

from benchmarks.speed import workloads
from benchmarks.speed.timing import get_script_path, time_process

STARTUP_REPETITION_COUNT = 5
# The shipped model's architecture and losses, without distillation.
RECIPE = """
encoder.licence = "Apache-2.0"
model.dialogue_state = true
loss = { emo_dist = 1.0, forecast = 0.3, flags = 0.5 }
training.epochs = 1
dev = ["timed/dev"]
data.timed.corpus = "timed/train"
"""


def time_command(subcommand, turns, temporary_directory):
    """Return the `Timing` of `emowatch <subcommand> --json` on a file of `turns`."""
    input_path = temporary_directory / "turns.jsonl"
    workloads.write_turns(input_path, turns)
    return time_process(len(turns), get_script_path("emowatch"), subcommand, "--json", input_path)


def measure_startup(subcommand, dialogue, temporary_directory):
    """Return the median number of seconds that `subcommand` takes on the single conversation `dialogue`."""
    return median(
        time_command(subcommand, dialogue, temporary_directory).wall_seconds
        for _ in range(STARTUP_REPETITION_COUNT)
    )


def time_epoch(corpus_path, dialogue_count, temporary_directory):
    """Return the `Timing` of one epoch of `emowatch-trainer fit` on the first `dialogue_count` dialogues."""
    directory = temporary_directory / f"epoch-{dialogue_count}"
    (directory / "timed").mkdir(parents=True)
    turn_count = workloads.copy_dialogues(corpus_path, directory / "timed/train.jsonl.gz", dialogue_count)
    workloads.copy_dialogues(corpus_path, directory / "timed/dev.jsonl.gz", 1)
    (recipe_path := directory / "timed.toml").write_text(RECIPE)
    command = get_script_path("emowatch-trainer"), "fit", recipe_path
    return time_process(turn_count, *command, "--corpora", directory, "--runs", directory / "runs")
