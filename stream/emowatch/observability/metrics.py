"""Prometheus metrics. No label contains a conversation id or customer text."""

import collections
import re
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import product

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
)

from emowatch.domain.events import AlertEvent, EmotionEvent, Event, SummaryEvent
from emowatch.domain.records import AcceptedTurn
from emowatch.kafka.config import Topics
from emowatch.model.manifest import Manifest
from emowatch.monitor.core import Monitor
from emowatch.monitor.results import BatchResult

MAX_LIVE_AGE_SECONDS = 3600
"""Events of older turns are labelled live="false", so that a replay of history fires no Prometheus alert."""
OVERFLOW_TAG_VALUE = "other"
MAX_TAG_VALUE_LENGTH = 64
DEPENDENCIES = ("kafka", "store", "model", "registry")

_LIVE_VALUES = ("true", "false")
_DURATION_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)


class Metrics:
    """The metrics of one process, in a registry of their own.

    Each tag in `tags` becomes a label. At most `max_tag_series` combinations of tag values get a series;
    further combinations are counted as `OVERFLOW_TAG_VALUE`. Every series that is known in advance is
    initialized to 0, because `rate` misses the first increment of a series that is not.
    """

    def __init__(
        self, tags: Sequence[str] = (), max_tag_series: int = 50, clock: Callable[[], float] = time.time
    ) -> None:
        # The `_created` series would double the series count.
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._clock = clock
        self._tags_by_label = {"tag_" + re.sub(r"\W", "_", tag, flags=re.ASCII): tag for tag in tags}
        tag_labels = list(self._tags_by_label)
        self._max_tag_series = max_tag_series
        self._tag_series = {("",) * len(tag_labels), (OVERFLOW_TAG_VALUE,) * len(tag_labels)}
        self._manifest: Manifest | None = None
        self._provider: str | None = None
        self._reload_error_count = 0

        def add_counter(name: str, description: str, *labels: str) -> Counter:
            return Counter(f"emowatch_{name}", description, labels, registry=registry)

        def add_gauge(name: str, description: str, *labels: str) -> Gauge:
            return Gauge(f"emowatch_{name}", description, labels, registry=registry)

        def add_histogram(name: str, description: str, buckets: Sequence[float]) -> Histogram:
            return Histogram(f"emowatch_{name}", description, buckets=buckets, registry=registry)

        self._records = add_counter("records", "Records read from an input topic", "topic")
        self._skipped = add_counter("skipped_records", "Records with no turn, or filtered out", "topic")
        self._turns = add_counter("turns", "Turns accepted, before deduplication", "speaker")
        self._last_input = add_gauge("last_input_timestamp_seconds", "Time of the last input, or of startup")
        self.dead_letters = add_counter("dead_letters", "Records and turns that were rejected", "stage")
        self._batch_size = add_histogram(
            "batch_size", "Records in a batch", [2**exponent for exponent in range(11)]
        )
        self._inference = add_histogram("inference_seconds", "Duration of a model call", _DURATION_BUCKETS)
        self._latency = add_histogram(
            "latency_seconds", "Time from a record's Kafka timestamp to its events", _DURATION_BUCKETS
        )
        self.lag = add_gauge("lag_records", "Unprocessed records in this worker's partitions", "topic")
        self.pending_records = add_gauge("held_records", "Records fetched and not yet acknowledged")
        self.dependency_errors = add_counter(
            "dependency_errors", "Failed calls to a dependency", "dependency"
        )
        self.waiting = add_gauge("waiting", "1 while the worker waits for a dependency", "dependency")
        self._reload_errors = add_counter("rules_reload_errors", "Failed reloads of the rules file")
        self._model = add_gauge("model_info", "The model in use", "model", "provider")
        self._emotions = add_counter("emotions", "User turns scored", "emotion", "live", *tag_labels)
        # A counter must not decrease, and mood can be negative.
        self._mood = add_counter(
            "mood_plus_one", "Sum of mood + 1 over user turns scored", "live", *tag_labels
        )
        self._unsupported = add_counter("unsupported_language", "User turns in an unsupported language")
        self._alerts = add_counter("alerts", "Alert events", "rule", "severity", "status", "live")
        self._endings = add_counter("endings", "Conversations that ended", "reason")

        self._last_input.set(clock())
        _initialize_series(self._turns, ["user", "system"])
        _initialize_series(self.dead_letters, ["intake", "monitor"])
        _initialize_series(self.dependency_errors, DEPENDENCIES)
        _initialize_series(self.waiting, DEPENDENCIES)
        _initialize_series(self._endings, ["end", "silence"])

    def unregister_last_input_gauge(self) -> None:
        """Remove `last_input_timestamp_seconds`, in a process that only forwards turns to the workers.

        The Prometheus rules interpret that series as evidence that turns are being scored.
        """
        self.registry.unregister(self._last_input)

    def initialize_topic_series(self, topics: Topics) -> None:
        """Initialize the per-topic series of `topics` to 0."""
        _initialize_series(self._records, list(topics.inputs))
        _initialize_series(self._skipped, list(topics.inputs))
        _initialize_series(self.lag, topics.consumed)

    def record_model_and_rules(self, monitor: Monitor) -> None:
        """Record the current model, rules and failed reloads of `monitor`. The call is idempotent.

        It reloads the rules file if that has changed.

        Raises:
            EngineUnavailableError: The model's manifest cannot be fetched.
            RulesError: The rules are invalid for the model.
        """
        manifest = monitor.engine.manifest
        rules = monitor.rules.get_rules(manifest)
        provider = monitor.engine.provider
        if manifest is not self._manifest or provider != self._provider:
            self._manifest, self._provider = manifest, provider
            self._model.clear()
            self._model.labels(manifest.id, provider).set(1)
            for tag_values in self._tag_series:
                self._initialize_tag_series(tag_values)
        for rule in rules:
            _initialize_series(
                self._alerts, [rule.name], [rule.severity], ["firing", "resolved"], _LIVE_VALUES
            )
        reload_error_count = monitor.rules.error_count
        self._reload_errors.inc(reload_error_count - self._reload_error_count)
        self._reload_error_count = reload_error_count

    def record_batch(
        self, result: BatchResult, record_count: int, get_latency: Callable[[AcceptedTurn], float]
    ) -> None:
        """Record the size, inference durations and turn latencies of a batch of `record_count` records.

        `get_latency` returns the latency in seconds of each turn that `result` lists as applied.
        """
        self._batch_size.observe(record_count)
        for timing in result.inference_timings:
            self._inference.observe(timing.seconds)
        for applied in result.applied:
            if applied.record.kind == "turn":
                self._latency.observe(get_latency(applied.record))

    def count_input(
        self, topics: Iterable[str], speakers: Iterable[str], skipped_topics: Iterable[str] = ()
    ) -> None:
        """Count input records and accepted turns.

        `topics` has one entry for each record read, `speakers` for each accepted turn, and `skipped_topics`
        for each skipped record.
        """
        for counter, label_values in (
            (self._records, topics),
            (self._turns, speakers),
            (self._skipped, skipped_topics),
        ):
            for label_value, count in collections.Counter(label_values).items():
                counter.labels(label_value).inc(count)
        self._last_input.set(self._clock())

    def count_events(self, events: Iterable[Event]) -> None:
        """Count `events`, which must already be published."""
        min_live_timestamp = self._clock() - MAX_LIVE_AGE_SECONDS
        for event in events:
            live_label = "true" if event.timestamp.timestamp() >= min_live_timestamp else "false"
            match event:
                case EmotionEvent(emotion=None):
                    self._unsupported.inc()
                case EmotionEvent():
                    tag_values = self._resolve_tag_values(event.tags)
                    self._emotions.labels(event.emotion, live_label, *tag_values).inc()
                    self._mood.labels(live_label, *tag_values).inc(event.mood + 1)
                case AlertEvent():
                    self._alerts.labels(event.rule, event.severity, event.status, live_label).inc()
                case SummaryEvent():
                    self._endings.labels(event.reason).inc()

    def _resolve_tag_values(self, tags: Mapping[str, str]) -> tuple[str, ...]:
        """Return the label values for `tags`, and initialize their series if they are new."""
        tag_values = tuple(tags.get(tag, "")[:MAX_TAG_VALUE_LENGTH] for tag in self._tags_by_label.values())
        if tag_values not in self._tag_series:
            # The untagged series and the overflow series do not count towards the limit.
            if len(self._tag_series) - 2 >= self._max_tag_series:
                return (OVERFLOW_TAG_VALUE,) * len(tag_values)
            self._tag_series.add(tag_values)
            self._initialize_tag_series(tag_values)
        return tag_values

    def _initialize_tag_series(self, tag_values: tuple[str, ...]) -> None:
        tag_label_values = [[value] for value in tag_values]
        emotions = [label.name for label in self._manifest.labels] if self._manifest else []
        _initialize_series(self._emotions, emotions, _LIVE_VALUES, *tag_label_values)
        _initialize_series(self._mood, _LIVE_VALUES, *tag_label_values)


def _initialize_series(metric: Counter | Gauge, *values_per_label: Sequence[str]) -> None:
    for label_values in product(*values_per_label):
        metric.labels(*label_values)
