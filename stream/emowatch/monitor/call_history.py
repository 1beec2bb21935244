"""Determines which messages of an LLM call are new. It performs no I/O.

Each call repeats the history, possibly without its oldest messages, and users may repeat a message. Neither
index nor text alone identifies a message, so each call is aligned with the last messages of the previous one.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated

from pydantic import Field

from emowatch.domain.records import LlmCall, compute_fingerprint
from emowatch.limits import MAX_HISTORY_MESSAGES


@dataclass(slots=True)
class LlmCallHistory:
    """The message history of a conversation's latest LLM call. The aliases are the stored JSON keys."""

    recent_fingerprints: Annotated[list[str], Field(alias="last")] = field(default_factory=list)
    message_count: Annotated[int, Field(alias="length")] = 0
    """The length of the whole history, of which `recent_fingerprints` is a suffix."""
    missed_fingerprints: Annotated[list[str], Field(alias="missed")] = field(default_factory=list)
    """The messages that have only been seen as history. Their own call may still arrive."""
    call_time: Annotated[datetime | None, Field(alias="time")] = None

    def merge_call(self, call: LlmCall) -> int:
        """Update the history from `call`, and return the index in `call.turns` of its first new turn."""
        turn_fingerprints = [compute_fingerprint(turn.speaker, turn.text) for turn in call.turns]
        messages = call.history_fingerprints + turn_fingerprints
        history_length = len(call.history_fingerprints)
        prompt = messages[:-1] if call.ends_with_reply else messages
        call_time = call.turns[0].timestamp if call.turns[0].has_producer_timestamp else None
        is_late = bool(call_time and self.call_time and call_time < self.call_time)
        missed = self.missed_fingerprints

        known_count = 0 if is_late else self._find_history_end(prompt)
        if not known_count:
            # If only the last message matches, the user has usually sent the same text again.
            allow_single_match = is_late and (not call.ends_with_reply or messages[-1] in missed)
            known_count = self._find_common_end(prompt, allow_single_match=allow_single_match)
            missed_indices = (
                index for index in range(history_length, known_count) if messages[index] in missed
            )
            known_count = next(missed_indices, known_count)
        start_index = max(known_count - history_length, 0)

        for fingerprint in turn_fingerprints[start_index:]:
            if fingerprint in missed:
                missed.remove(fingerprint)
        if start_index < len(turn_fingerprints) and not is_late:
            missed += call.history_fingerprints[known_count:]
            self.missed_fingerprints = missed[-MAX_HISTORY_MESSAGES:]
            self.recent_fingerprints = messages[-MAX_HISTORY_MESSAGES:]
            self.message_count, self.call_time = len(messages), call_time
        return start_index

    def _find_history_end(self, prompt: Sequence[str]) -> int:
        """Return the index in `prompt` at which the stored history ends, or 0 if it does not occur."""
        # An untruncated history ends at `message_count`. Trying it first resolves runs of identical messages.
        for end_index in (self.message_count, *range(len(prompt), 0, -1)):
            overlap = min(end_index, len(self.recent_fingerprints))
            if overlap and prompt[end_index - overlap : end_index] == self.recent_fingerprints[-overlap:]:
                return end_index
        return 0

    def _find_common_end(self, prompt: Sequence[str], *, allow_single_match: bool) -> int:
        """Return the index in `prompt` at which its last match with the stored history ends, or 0.

        This aligns a call that diverges from the history: a regenerated reply, an edited message or a late
        call. A match of the last message alone counts only if `allow_single_match` is true.
        """
        from difflib import SequenceMatcher

        matcher = SequenceMatcher(None, self.recent_fingerprints, prompt, autojunk=False)
        *blocks, _ = matcher.get_matching_blocks()
        if blocks and not allow_single_match and blocks[-1][1:] == (len(prompt) - 1, 1):
            blocks.pop()
        return blocks[-1].b + blocks[-1].size if blocks else 0
