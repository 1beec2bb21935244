"""Applies a batch's records to one conversation, and builds the resulting store update."""

from collections import deque
from collections.abc import Iterable

from emowatch import limits
from emowatch.domain.events import Event
from emowatch.domain.records import AcceptedTurn, EndRecord, LlmCall, SlotChange
from emowatch.language.detection import LanguageResult
from emowatch.model.engine import InferenceResult
from emowatch.monitor.conversation import Conversation, ScoringConfig
from emowatch.monitor.deduplication import KeyedRecord, get_call_keys, get_record_key
from emowatch.monitor.results import AppliedRecord, RecordResult, RejectedTurn
from emowatch.monitor.state import ConversationState
from emowatch.stores.interfaces import ConversationUpdate, DeduplicationKey, LoadedConversation, TranscriptRow


class ConversationBatch:
    """One conversation's records within a batch, and their effects so far."""

    def __init__(
        self,
        conversation_id: str,
        loaded: LoadedConversation,
        records: Iterable[KeyedRecord],
        scoring: ScoringConfig,
        now: float,
    ) -> None:
        """Start from `loaded`, and queue those of `records` whose keys are not stored.

        `now` is the Unix time that is recorded as the arrival time.
        """
        state = ConversationState.from_json(loaded.state) if loaded.state else ConversationState()
        self.conversation = Conversation(conversation_id, state, loaded.memory)
        self.loaded = loaded
        self.results: list[tuple[int, RecordResult]] = []
        """The result of each record, with the record's index in the batch."""
        self.events: list[Event] = []
        self.is_modified = False
        self._scoring = scoring
        self._now = now
        self._seen_keys = set(loaded.seen_keys)
        self._transcript_rows: list[TranscriptRow] = []
        self._deduplication_keys: list[DeduplicationKey] = []
        self._queue: deque[KeyedRecord] = deque()
        for keyed_record in records:
            if keyed_record.key not in loaded.seen_keys:
                self._queue.append(keyed_record)
            elif keyed_record.record.kind == "turn":
                self.results.append((keyed_record.record_index, keyed_record.record))

    @property
    def needs_memory_rebuild(self) -> bool:
        """Whether a turn is queued and the stored memory comes from another model version."""
        return self.conversation.state.model_version not in ("", self._scoring.manifest.version) and any(
            record.kind in ("turn", "call") for _, record, _ in self._queue
        )

    def advance_to_inference(self) -> tuple[KeyedRecord, AcceptedTurn, LanguageResult] | None:
        """Apply the queued records up to the next turn that needs inference, and return that turn.

        The caller passes the returned values to `add_turn` or `reject_turn`. None means the queue is empty.
        """
        while self._queue:
            keyed_record = self._queue.popleft()
            record, state = keyed_record.record, self.conversation.state
            if record.kind == "silence":
                if state.turn_count and state.position == record.position:
                    events = self.conversation.end(by_idle_timeout=True)
                    self._record_applied(keyed_record, AppliedRecord(record, events))
            elif record.kind == "call":
                self._queue.extendleft(
                    KeyedRecord(keyed_record.record_index, turn, get_record_key(turn))
                    for turn in reversed(self._extract_new_turns(record))
                )
            elif record.kind != "turn":
                self._apply_control_record(keyed_record, record)
            elif keyed_record.key in self._seen_keys:
                self.results.append((keyed_record.record_index, record))
            elif state.turn_count >= limits.MAX_TURNS and not record.end:
                reason = f"the conversation is at its limit of {limits.MAX_TURNS:,} turns"
                self.reject_turn(keyed_record, RejectedTurn(record, "too_many_turns", reason))
            else:
                language_result = self.conversation.identify_language(record, self._scoring)
                if language_result.support != "unsupported":
                    return keyed_record, record, language_result
                self.add_turn(keyed_record, record, language_result, None)
        return None

    def add_turn(
        self,
        keyed_record: KeyedRecord,
        turn: AcceptedTurn,
        language_result: LanguageResult,
        result: InferenceResult | None,
    ) -> None:
        """Apply `turn`, which is the record of `keyed_record`, with its `language_result` and `result`.

        `result` is None if the turn is not scorable.
        """
        self.conversation.state.arrival_time = self._now
        entry, rule_input, events = self.conversation.add_turn(turn, language_result, result, self._scoring)
        self._transcript_rows.append(TranscriptRow(entry.position, keyed_record.key, entry.to_json()))
        if keyed_record.key:
            self._seen_keys.add(keyed_record.key)
        self._record_applied(keyed_record, AppliedRecord(turn, events, rule_input))

    def reject_turn(self, keyed_record: KeyedRecord, rejection: RejectedTurn) -> None:
        """Record `rejection` as the result of `keyed_record`, without changing the conversation."""
        self.results.append((keyed_record.record_index, rejection))

    def build_update(self, ttl_seconds: float, *, use_outbox: bool) -> ConversationUpdate:
        """Return the store update, which expires the conversation `ttl_seconds` after its latest record.

        If `use_outbox` is true, the new events are appended to the stored unpublished events.
        """
        state = self.conversation.state
        new_events = b"".join(event.to_json() + b"\n" for event in self.events) if use_outbox else b""
        return ConversationUpdate(
            self.conversation.id,
            self.loaded.version,
            state.to_json(),
            self.conversation.memory,
            self.loaded.unpublished_events + new_events,
            self._transcript_rows,
            is_open=state.turn_count > 0,
            arrival_time=state.arrival_time,
            ttl_seconds=ttl_seconds,
            deduplication_keys=self._deduplication_keys,
        )

    def _extract_new_turns(self, call: LlmCall) -> list[AcceptedTurn]:
        call_keys = get_call_keys(call)
        start_index = next((index for index, key in enumerate(call_keys) if key in self._seen_keys), None)
        if start_index is None:
            start_index = self.conversation.state.call_history.merge_call(call)
            self._mark_seen(call_keys[start_index] if call_keys else b"")
        return call.turns[start_index:]

    def _apply_control_record(self, keyed_record: KeyedRecord, record: SlotChange | EndRecord) -> None:
        if keyed_record.key in self._seen_keys:
            return
        self._mark_seen(keyed_record.key)
        events = []
        if record.kind == "slots":
            self.conversation.apply_slot_change(record)
        else:
            events = self.conversation.apply_end_record(record)
        self._record_applied(keyed_record, AppliedRecord(record, events))

    def _mark_seen(self, key: bytes) -> None:
        """Record the arrival of a record that is not a turn, and store its `key` unless that is empty."""
        state = self.conversation.state
        state.arrival_time, self.is_modified = self._now, True
        if key:
            state.deduplication_key_count += 1
            self._deduplication_keys.append(DeduplicationKey(state.deduplication_key_count, key))
            self._seen_keys.add(key)

    def _record_applied(self, keyed_record: KeyedRecord, applied_record: AppliedRecord) -> None:
        self.results.append((keyed_record.record_index, applied_record))
        self.events += applied_record.events
        self.is_modified = True
