"""Updates one conversation's state from turns and inference results, and builds its events, without I/O."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import JsonValue

from emowatch import limits
from emowatch.domain.events import EmotionEvent, Event, SatisfactionEvent, SummaryEvent, compute_event_id
from emowatch.domain.records import AcceptedTurn, EndRecord, SlotChange
from emowatch.domain.turns import Speaker
from emowatch.language.detection import LanguageResult, identify_language
from emowatch.model.engine import InferenceInput, InferenceResult
from emowatch.model.manifest import Manifest
from emowatch.monitor.state import ConversationState, TranscriptEntry
from emowatch.rules.definitions import RuleInput, Rules
from emowatch.rules.evaluation import AlertContext, evaluate_rules, resolve_open_episodes

_PROBABILITY_DIGITS = 6
_POSITIVE_THRESHOLD = 0.5
_MIXED_ABUSE_THRESHOLD = 0.95  # Foreign words alone can score above the confidence of the rule `abuse`.

Heads = Mapping[str, list[float]]
"""The probabilities of each of the model's output heads."""


@dataclass(frozen=True)
class ScoringConfig:
    """The model, rules and options that apply to every turn of a batch."""

    manifest: Manifest
    rules: Rules
    track_slots: bool = False

    @property
    def can_score_system_turns(self) -> bool:
        """Whether the model has a head for system turns."""
        return "forecast" in self.manifest.heads or "agent_flags" in self.manifest.heads

    def has_abuse_or_flag(self, heads: Heads, speaker: Speaker) -> bool:
        """Return whether `heads` find abuse or set one of the model's flags, for a turn of `speaker`."""
        if speaker == "system":
            return bool(self.get_positive_labels(heads, "agent_flags"))
        probabilities = dict(zip(self.manifest.heads["emotion"], heads["emotion"], strict=True))
        is_abusive = probabilities.get("abusive", 0) >= _MIXED_ABUSE_THRESHOLD
        return is_abusive or bool(self.get_positive_labels(heads, "flags"))

    def compute_mood_score(self, probabilities: Mapping[str, float]) -> float:
        """Return a turn's mood score: the sum of the emotions' mood values, weighted by `probabilities`."""
        return sum(label.mood * probabilities.get(label.name, 0) for label in self.manifest.labels)

    def get_valence(self, emotion: str | None) -> str | None:
        """Return the valence that the manifest gives `emotion`, so that the two never contradict."""
        return next((label.valence for label in self.manifest.labels if label.name == emotion), None)

    def apply_language_bias(self, heads: Heads, language: str | None) -> Heads:
        """Return `heads` with the emotion probabilities moved to the operating point of `language`."""
        if not heads or not (bias := self.manifest.language_bias.get(language or "")):
            return heads
        weights = [
            probability * math.exp(bias.get(emotion, 0))
            for emotion, probability in zip(self.manifest.heads["emotion"], heads["emotion"], strict=True)
        ]
        total = sum(weights)
        return {**heads, "emotion": [weight / total for weight in weights]}

    def get_top_label(self, heads: Heads, head_name: str) -> str | None:
        """Return the most probable label of `heads[head_name]`, or None if that head is absent."""
        if not (probabilities := heads.get(head_name)):
            return None
        return self.manifest.heads[head_name][probabilities.index(max(probabilities))]

    def get_positive_labels(self, heads: Heads, head_name: str) -> list[str]:
        """Return the labels of `heads[head_name]` whose probability is at least 0.5."""
        if head_name not in heads:
            return []
        return [
            label
            for label, probability in zip(self.manifest.heads[head_name], heads[head_name], strict=True)
            if probability >= _POSITIVE_THRESHOLD
        ]


@dataclass(slots=True)
class Conversation:
    """A conversation's state and model memory, with the operations that update them."""

    id: str
    state: ConversationState
    memory: bytes = b""

    def identify_language(
        self, turn: AcceptedTurn | TranscriptEntry, scoring: ScoringConfig
    ) -> LanguageResult:
        """Return the language of `turn`, and whether the model of `scoring` supports it.

        A button's text is not evidence of the user's language.
        """
        if "button" in turn.flags:
            return LanguageResult(self.state.language, "unsupported")
        return identify_language(turn.text, scoring.manifest.languages, self.state.language)

    def build_inference_input(self, turn: AcceptedTurn) -> InferenceInput:
        """Return the model's input for `turn`, which must be the conversation's next turn."""
        slots = self.state.slots if turn.state is None else turn.state
        return InferenceInput(turn.text, turn.speaker, tuple(slots), self.memory)

    def add_turn(
        self,
        turn: AcceptedTurn,
        language_result: LanguageResult,
        result: InferenceResult | None,
        scoring: ScoringConfig,
    ) -> tuple[TranscriptEntry, RuleInput, list[Event]]:
        """Apply `turn`, and return its transcript entry, the input to the rules of `scoring`, and its events.

        `result` is None if `language_result` is `unsupported`. If that is `mixed`, the model can read only
        some words, so `result` is discarded unless it finds abuse or sets a flag.
        """
        state = self.state
        language, support = language_result
        if result and support == "mixed" and not scoring.has_abuse_or_flag(result.heads, turn.speaker):
            result = None
        is_button = "button" in turn.flags
        is_late = (
            turn.has_producer_timestamp
            and state.latest_producer_time is not None
            and turn.timestamp < state.latest_producer_time
        )
        self._update_state(turn, is_late)
        if result:
            self.memory, state.model_version = result.memory, scoring.manifest.version
        if turn.speaker == "user" and not is_button:
            state.is_language_unsupported = result is None
            state.language = language or state.language

        # A forecast is unreliable if the user's language is unsupported, regardless of the reply's language.
        heads: Heads = result.heads if result and not state.is_language_unsupported else {}
        flags = [
            *turn.flags,
            *(["late"] if is_late else []),
            *([] if heads or is_button else ["unsupported_language"]),
        ]
        common_fields = self._build_common_fields(turn) | {"model": scoring.manifest.id, "language": language}
        event: EmotionEvent | SatisfactionEvent
        if turn.speaker == "user":
            heads = scoring.apply_language_bias(heads, language)
            event = self._record_emotion(heads, flags, scoring, common_fields)
            turn_number = state.user_turn_count
        else:
            risk = round(heads["forecast"][0], _PROBABILITY_DIGITS) if "forecast" in heads else None
            # Unlike the forecast, these flags depend only on the system turn's own language.
            agent_flags = scoring.get_positive_labels(result.heads, "agent_flags") if result else []
            event = SatisfactionEvent(**common_fields, risk=risk, flags=agent_flags + flags, role=turn.role)
            turn_number = state.turn_count - state.user_turn_count - state.button_count
        state.last_event_id = event.id
        is_emitted = not is_button if turn.speaker == "user" else scoring.can_score_system_turns
        events: list[Event] = [event] if is_emitted else []

        assert state.latest_time is not None
        latest_time = state.latest_time.timestamp()
        rule_input = RuleInput(event, turn.text, state.mood, turn_number, latest_time, turn.end)
        for alert in evaluate_rules(state.rule_states, scoring.rules, rule_input):
            events.append(alert)
            if alert.status == "firing":
                state.alert_counts[alert.rule] = state.alert_counts.get(alert.rule, 0) + 1

        entry = self._build_transcript_entry(turn, event)
        state.slots_changed, state.final_tags = False, {}
        if turn.end:
            events += self.end(by_idle_timeout=False)
        return entry, rule_input, events

    def apply_slot_change(self, change: SlotChange) -> None:
        """Merge the slots of `change` into the conversation's slots."""
        previous_slots = {} if change.reset else self.state.slots
        slots: dict[str, JsonValue] = {
            name: value for name, value in (previous_slots | change.slots).items() if value is not None
        }
        # No single record exceeds a limit, so none can be rejected. Evict the oldest slots instead.
        while (
            len(slots) > limits.MAX_SLOTS
            or len(json.dumps(slots, ensure_ascii=False)) > limits.MAX_STATE_CHARACTERS
        ):
            del slots[next(iter(slots))]
        self._set_slots(slots)

    def apply_end_record(self, record: EndRecord) -> list[Event]:
        """End the conversation and return its final events, unless `record` predates its start.

        If the conversation is not open, only its slots are cleared.
        """
        state = self.state
        if not state.turn_count:
            state.slots = {}
            return []
        if (
            record.timestamp
            and state.latest_producer_time
            and state.start_time
            and record.timestamp < state.start_time
        ):
            return []
        return self.end(by_idle_timeout=False)

    def end(self, *, by_idle_timeout: bool) -> list[Event]:
        """End the open conversation, and return its alert resolutions and its summary.

        `by_idle_timeout` selects the summary's reason. A later turn starts from a new state.
        """
        state = self.state
        assert state.start_time is not None
        assert state.latest_time is not None
        self.state = ConversationState(
            position=state.position,
            deduplication_key_count=state.deduplication_key_count,
            call_history=state.call_history,
            arrival_time=state.arrival_time,
            final_tags=state.tags,
        )
        self.memory = b""
        if state.turn_count == state.button_count and not state.alert_counts:
            return []
        context = AlertContext(self.id, state.latest_time, state.tags, state.language)
        summary = SummaryEvent(
            id=compute_event_id(state.last_event_id, "summary"),
            **context._asdict(),
            reason="silence" if by_idle_timeout else "end",
            started=state.start_time,
            turns=state.turn_count - state.button_count,
            user_turns=state.user_turn_count,
            emotions=state.emotion_counts,
            mood=state.mood.level,
            alerts=state.alert_counts,
        )
        return [*resolve_open_episodes(state.rule_states, context), summary]

    def _set_slots(self, slots: dict[str, JsonValue]) -> None:
        self.state.slots_changed |= slots != self.state.slots
        self.state.slots = slots

    def _update_state(self, turn: AcceptedTurn, is_late: bool) -> None:
        """Update the counters, times, slots and tags from `turn`."""
        state = self.state
        state.position += 1
        state.turn_count += 1
        if "button" in turn.flags:
            state.button_count += 1
        elif turn.speaker == "user":
            state.user_turn_count += 1
        elif not (is_late and state.last_reply_role):
            state.last_reply_role = turn.role
        state.start_time = min(state.start_time or turn.timestamp, turn.timestamp)
        state.latest_time = max(state.latest_time or turn.timestamp, turn.timestamp)
        if turn.has_producer_timestamp and not is_late:
            state.latest_producer_time = turn.timestamp
        if turn.state is not None:
            self._set_slots(turn.state)
        if turn.tags:
            state.tags = state.tags | turn.tags
            # Evict the newest tags that are not the turn's own. The oldest are most likely to scope a rule.
            while len(state.tags) > limits.MAX_TAGS:
                del state.tags[next(name for name in reversed(state.tags) if name not in turn.tags)]

    def _build_common_fields(self, turn: AcceptedTurn) -> dict[str, Any]:
        turn_id = turn.turn_id or f"#{self.state.position}"
        # The timestamp distinguishes turn ids that are reused after their conversation expired. A time of
        # receipt is omitted if the turn has an id, so that the event id does not depend on the transport.
        timestamp = turn.timestamp.isoformat() if turn.has_producer_timestamp or not turn.turn_id else ""
        return {
            "id": compute_event_id(self.id, turn.speaker, turn_id, timestamp),
            "conversation_id": self.id,
            "timestamp": turn.timestamp,
            "tags": self.state.tags,
            "turn_id": turn_id,
        }

    def _record_emotion(
        self, heads: Heads, flags: list[str], scoring: ScoringConfig, common_fields: dict[str, Any]
    ) -> EmotionEvent:
        """Update the mood and the emotion counts from `heads`, and return the user turn's event."""
        state = self.state
        emotion = scoring.get_top_label(heads, "emotion")
        probabilities = {}
        if emotion:
            probabilities = {
                label: round(probability, _PROBABILITY_DIGITS)
                for label, probability in zip(
                    scoring.manifest.heads["emotion"], heads["emotion"], strict=True
                )
            }
            state.mood = state.mood.add_score(scoring.compute_mood_score(probabilities))
            state.emotion_counts[emotion] = state.emotion_counts.get(emotion, 0) + 1
        has_tracked_slots = scoring.track_slots and "slots" in heads
        return EmotionEvent(
            **common_fields,
            emotion=emotion,
            confidence=probabilities[emotion] if emotion else None,
            probabilities=probabilities,
            valence=scoring.get_valence(emotion),
            elicitor=scoring.get_top_label(heads, "elicitor"),
            conduct=scoring.get_top_label(heads, "conduct"),
            state=state.slots,
            tracked_slots=scoring.get_positive_labels(heads, "slots") if has_tracked_slots else None,
            mood=state.mood.level,
            trend=state.mood.trend,
            flags=list(dict.fromkeys(scoring.get_positive_labels(heads, "flags") + flags)),
            last_reply_role=state.last_reply_role,
        )

    def _build_transcript_entry(
        self, turn: AcceptedTurn, event: EmotionEvent | SatisfactionEvent
    ) -> TranscriptEntry:
        state = self.state
        entry = TranscriptEntry(
            position=state.position,
            turn_id=event.turn_id,
            speaker=turn.speaker,
            text=turn.text,
            timestamp=turn.timestamp,
            slots=tuple(state.slots),
            flags=event.flags,
            mood=state.mood.level,
            language=event.language,
            first=state.turn_count == 1,
            state=state.slots if state.slots_changed else None,
        )
        if event.type == "emotion":
            entry.emotion, entry.confidence, entry.elicitor = event.emotion, event.confidence, event.elicitor
        else:
            entry.risk, entry.role = event.risk, event.role
        return entry
