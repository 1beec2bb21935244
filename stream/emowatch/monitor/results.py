"""The result of processing a batch of records."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from emowatch.domain.events import Event
from emowatch.domain.records import AcceptedTurn, Record, flatten_llm_calls
from emowatch.monitor.inference import InferenceTiming
from emowatch.rules.definitions import RuleInput


class AppliedRecord(NamedTuple):
    """A record that changed its conversation. An LLM call gives one of these for each of its new turns."""

    record: Record
    events: list[Event]
    rule_input: RuleInput | None = None
    """The input on which the rules were evaluated, if the record is a turn."""


class RejectedTurn(NamedTuple):
    """A turn that changed nothing. It is not marked as seen, so it can be resent after a fix."""

    turn: AcceptedTurn
    kind: str
    """`too_many_turns` or `model_failed`."""
    reason: str
    """A description of the cause, which contains no customer text."""


RecordResult = AppliedRecord | RejectedTurn | AcceptedTurn
"""The result of one record. An `AcceptedTurn` is a duplicate."""


@dataclass
class BatchResult:
    """The results of a batch. `applied`, `duplicates` and `rejected` are in record order."""

    applied: list[AppliedRecord] = field(default_factory=list)
    duplicates: list[AcceptedTurn] = field(default_factory=list)
    rejected: list[RejectedTurn] = field(default_factory=list)
    recovered_events: list[Event] = field(default_factory=list)
    """The events that earlier batches saved to the outbox but did not mark as published."""
    outbox_versions: dict[str, int] = field(default_factory=dict)
    """The stored version, after this batch, of each conversation that has events in the outbox."""
    inference_timings: list[InferenceTiming] = field(default_factory=list)
    conflict_count: int = 0

    @property
    def events(self) -> list[Event]:
        """The events that this batch produced."""
        return [event for applied_record in self.applied for event in applied_record.events]

    @property
    def outbox_events(self) -> list[Event]:
        """The events to publish before `Monitor.mark_published`: the recovered ones, then the new ones."""
        return self.recovered_events + self.events

    def split_by_group(self, record_groups: Sequence[Sequence[Record]]) -> list["BatchResult"]:
        """Return a result for each of `record_groups`, which must partition the batch's records."""
        group_results = [BatchResult() for _ in record_groups]
        result_by_record = {
            id(record): group_result
            for group_result, records in zip(group_results, record_groups, strict=True)
            for record in flatten_llm_calls(records)
        }
        for applied_record in self.applied:
            result_by_record[id(applied_record.record)].applied.append(applied_record)
        for turn in self.duplicates:
            result_by_record[id(turn)].duplicates.append(turn)
        for rejection in self.rejected:
            result_by_record[id(rejection.turn)].rejected.append(rejection)
        return group_results
