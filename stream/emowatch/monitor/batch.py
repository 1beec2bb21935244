"""Schedules the inference of a batch across its conversations, and collects their results."""

from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain
from operator import itemgetter

from emowatch.domain.events import parse_event
from emowatch.model.engine import InferenceInput, InferenceResult
from emowatch.monitor.conversation import ScoringConfig
from emowatch.monitor.conversation_batch import ConversationBatch
from emowatch.monitor.deduplication import KeyedRecord
from emowatch.monitor.inference import InferenceExecutor
from emowatch.monitor.results import AppliedRecord, BatchResult, RejectedTurn
from emowatch.monitor.state import TranscriptEntry
from emowatch.stores.interfaces import ConversationUpdate, LoadedConversation

MEMORY_REBUILD_TURNS = 16
MIN_CONVERSATIONS_FOR_TWO_THREADS = 128

TranscriptLoader = Callable[[Sequence[str], int], Mapping[str, list[bytes]]]


class BatchProcessor:
    """One attempt to process a batch of records. It never writes to the store."""

    def __init__(
        self,
        records: Iterable[KeyedRecord],
        conversations: Mapping[str, LoadedConversation],
        scoring: ScoringConfig,
        now: float,
    ) -> None:
        """Group `records` by conversation, and drop those whose keys `conversations` reports as seen.

        `now` is the Unix time that is recorded as the arrival time.
        """
        self._scoring = scoring
        records_by_conversation: dict[str, list[KeyedRecord]] = {}
        for keyed_record in records:
            records_by_conversation.setdefault(keyed_record.record.conversation_id, []).append(keyed_record)
        self._batches = {
            conversation_id: ConversationBatch(
                conversation_id, conversations[conversation_id], conversation_records, scoring, now
            )
            for conversation_id, conversation_records in records_by_conversation.items()
        }

    def run_inference(self, executor: InferenceExecutor, load_transcripts: TranscriptLoader) -> None:
        """Apply every record, scoring the turns with `executor`.

        Memory from another model version is first rebuilt from the result of `load_transcripts`. A large
        batch is split between two threads, so that inference in one overlaps with Python in the other.

        Raises:
            EngineUnavailableError: The engine is unreachable or fails on every input.
            ModelChangedError: The engine serves another model version.
        """
        batches = list(self._batches.values())
        if stale_ids := [batch.conversation.id for batch in batches if batch.needs_memory_rebuild]:
            self._rebuild_memory(load_transcripts(stale_ids, MEMORY_REBUILD_TURNS), executor)
        if len(batches) < MIN_CONVERSATIONS_FOR_TWO_THREADS:
            _run_rounds(batches, executor)
        else:
            executor.run_concurrently(lambda half: _run_rounds(half, executor), [batches[::2], batches[1::2]])

    def build_updates(self, ttl_seconds: float, *, use_outbox: bool) -> list[ConversationUpdate]:
        """Return `ConversationBatch.build_update(ttl_seconds, use_outbox)` of each modified conversation."""
        return [
            batch.build_update(ttl_seconds, use_outbox=use_outbox)
            for batch in self._batches.values()
            if batch.is_modified
        ]

    def build_result(self, *, use_outbox: bool) -> BatchResult:
        """Return the results in record order, with the outbox's contents if `use_outbox` is true."""
        result = BatchResult()
        indexed_results = chain.from_iterable(batch.results for batch in self._batches.values())
        # The sort is stable, so the turns of one LLM call, which share an index, stay in order.
        for _, record_result in sorted(indexed_results, key=itemgetter(0)):
            if isinstance(record_result, AppliedRecord):
                result.applied.append(record_result)
            elif isinstance(record_result, RejectedTurn):
                result.rejected.append(record_result)
            else:
                result.duplicates.append(record_result)
        if use_outbox:
            for conversation_id, batch in self._batches.items():
                if batch.events or batch.loaded.unpublished_events:
                    result.recovered_events += map(parse_event, batch.loaded.unpublished_events.splitlines())
                    result.outbox_versions[conversation_id] = batch.loaded.version + batch.is_modified
        return result

    def _rebuild_memory(self, transcripts: Mapping[str, list[bytes]], executor: InferenceExecutor) -> None:
        """Recompute each conversation's memory from its entries in `transcripts` since it last started."""
        queues = []
        for conversation_id, transcript in transcripts.items():
            conversation = self._batches[conversation_id].conversation
            conversation.memory, conversation.state.model_version = b"", self._scoring.manifest.version
            current_entries = map(TranscriptEntry.from_json, transcript[-conversation.state.turn_count :])
            # The new model may support a turn that the previous model did not score.
            scorable_entries = deque(
                entry
                for entry in current_entries
                if {"button", "unsupported_language"}.isdisjoint(entry.flags)
                or conversation.identify_language(entry, self._scoring).support == "supported"
            )
            queues.append((conversation, scorable_entries))
        while queues := [(conversation, entries) for conversation, entries in queues if entries]:
            next_entries = [(conversation, entries.popleft()) for conversation, entries in queues]
            inputs = [
                InferenceInput(entry.text, entry.speaker, entry.slots, conversation.memory)
                for conversation, entry in next_entries
            ]
            for (conversation, _), result in zip(next_entries, executor.score_inputs(inputs), strict=True):
                if isinstance(result, InferenceResult):
                    conversation.memory = result.memory


def _run_rounds(batches: list[ConversationBatch], executor: InferenceExecutor) -> None:
    """Score the first new turn of every conversation in one engine call, then the second, and so on."""
    while next_turns := [(batch, *pending) for batch in batches if (pending := batch.advance_to_inference())]:
        inputs = [batch.conversation.build_inference_input(turn) for batch, _, turn, _ in next_turns]
        for (batch, keyed_record, turn, language_result), result in zip(
            next_turns, executor.score_inputs(inputs), strict=True
        ):
            if isinstance(result, Exception):
                # Report only the exception's type, because its message may quote the turn.
                reason = f"the model can't read this turn ({type(result).__name__})"
                batch.reject_turn(keyed_record, RejectedTurn(turn, "model_failed", reason))
            else:
                batch.add_turn(keyed_record, turn, language_result, result)
        batches = [batch for batch, *_ in next_turns]
