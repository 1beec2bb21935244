"""Defines alert rules, and matches their conditions against one turn."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Annotated, Literal, NamedTuple, Self, TypeVar

from pydantic import BeforeValidator, Field, StringConstraints, model_validator

from emowatch.config.durations import Seconds
from emowatch.config.strict_model import StrictConfigModel
from emowatch.domain.events import EmotionEvent, SatisfactionEvent, Severity, Trend
from emowatch.domain.mood import Mood
from emowatch.domain.turns import Role, Speaker, TagValue
from emowatch.model.manifest import Manifest

MONITOR_FLAGS = ("late", "unsupported_language")
"""The flags that the monitor sets, independently of the model."""

_T = TypeVar("_T")
OneOrMore = Annotated[
    list[_T],
    Field(min_length=1),
    BeforeValidator(lambda value: value if isinstance(value, list) else [value]),
]
_Probability = Annotated[float, Field(ge=0, le=1, strict=True)]
_MoodLevel = Annotated[float, Field(ge=-1, le=1, strict=True)]
_TurnCount = Annotated[int, Field(ge=1, le=100, strict=True)]
_LanguageCode = Annotated[str, Field(pattern=r"^[a-z]{2}$")]
_Phrase = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]

# The excluded scripts have no spaces between words, so a phrase in them has no word boundary to match.
_SPACED_LETTER = r"[^\W\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]"


class RuleInput(NamedTuple):
    """The data of one turn on which rules are evaluated."""

    event: EmotionEvent | SatisfactionEvent
    text: str
    mood: Mood
    turn_number: int
    """The turn's number, from 1, among its speaker's turns in the conversation."""
    latest_time: float
    """The conversation's latest event time, in Unix seconds. It exceeds the event's if the turn is late."""
    is_last_turn: bool
    """Whether the turn ends the conversation."""

    @property
    def speaker(self) -> Speaker:
        """The speaker of the turn."""
        return "user" if self.event.type == "emotion" else "system"

    @property
    def role(self) -> Role | None:
        """The role of a system turn, or for a user turn the role of the latest system turn."""
        return self.event.last_reply_role if self.event.type == "emotion" else self.event.role


def _normalize_text(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().replace("’", "'").split())


def _build_whole_word_pattern(phrase: str) -> str:
    lookbehind = f"(?<!{_SPACED_LETTER})" if re.match(_SPACED_LETTER, phrase[0]) else ""
    lookahead = f"(?!{_SPACED_LETTER})" if re.match(_SPACED_LETTER, phrase[-1]) else ""
    return lookbehind + re.escape(phrase) + lookahead


class Condition(StrictConfigModel):
    """A predicate on one turn. Every field that is set must match; a list matches if any item does."""

    speaker: Speaker | None = None
    role: OneOrMore[Role] | None = None
    emotion: OneOrMore[str] | None = None
    confidence: _Probability | None = None
    """The minimum sum of the probabilities of the listed emotions."""
    elicitor: OneOrMore[str] | None = None
    conduct: OneOrMore[str] | None = None
    mood_below: _MoodLevel | None = None
    mood_above: _MoodLevel | None = None
    trend: OneOrMore[Trend] | None = None
    risk_above: _Probability | None = None
    flags: OneOrMore[str] | None = None
    phrases: OneOrMore[_Phrase] | None = None
    language: OneOrMore[_LanguageCode] | None = None
    """ISO 639-1 codes. They need not be languages that the model supports."""

    @model_validator(mode="after")
    def _validate_satisfiable(self) -> Self:
        if not self.specified_fields:
            raise ValueError("needs a condition, such as emotion, mood_below, flags or phrases")
        if "confidence" in self.specified_fields and not self.emotion:
            raise ValueError("confidence needs emotion in the same condition")
        if "risk_above" in self.specified_fields and self.speaker == "user":
            raise ValueError("risk_above applies to system turns, so speaker cannot be user")
        user_fields = self.specified_fields & {"emotion", "elicitor", "conduct"}
        if self.target_speaker == "system" and user_fields:
            raise ValueError(
                f"only user turns have {min(user_fields)}, and this rule applies to system turns"
            )
        if self.mood_below is not None and self.mood_above is not None and self.mood_above >= self.mood_below:
            raise ValueError(f"no mood is both below {self.mood_below} and above {self.mood_above}")
        return self

    @cached_property
    def specified_fields(self) -> frozenset[str]:
        """The names of the fields that are set and not None, excluding `speaker`."""
        names = frozenset(name for name in self.model_fields_set if getattr(self, name) is not None)
        return names - {"speaker"}

    @cached_property
    def target_speaker(self) -> Speaker:
        """The speaker whose turns the condition is evaluated on."""
        return self.speaker or ("user" if self.risk_above is None else "system")

    @cached_property
    def _requires_scores(self) -> bool:
        return bool(self.specified_fields - {"phrases", "flags", "language", "role"})

    @cached_property
    def _model_flags(self) -> frozenset[str]:
        return frozenset(self.flags or ()) - set(MONITOR_FLAGS)

    @cached_property
    def _phrase_pattern(self) -> re.Pattern[str]:
        return re.compile(
            "|".join(_build_whole_word_pattern(_normalize_text(phrase)) for phrase in self.phrases or ())
        )

    def can_evaluate(self, turn: RuleInput) -> bool:
        """Return whether `turn` counts as a match or a miss, rather than being ignored.

        A turn in an unsupported language is ignored by a condition that needs the model's output. A button
        is ignored unless the condition lists one of its flags. A conversation's last turn gets no reply, so
        it is ignored by a condition on the forecast.
        """
        if turn.speaker != self.target_speaker or (turn.is_last_turn and self.risk_above is not None):
            return False
        if "button" in turn.event.flags:
            return any(flag in turn.event.flags for flag in self.flags or ())
        if "unsupported_language" not in turn.event.flags:
            return True
        # A reply to a user turn in an unsupported language has no forecast, but it may have a model's flag.
        has_listed_flag = any(flag in turn.event.flags for flag in self.flags or ())
        return (has_listed_flag or not self._model_flags) and not self._requires_scores

    def matches_turn(self, turn: RuleInput) -> bool:
        """Return whether `turn` satisfies every specified field."""
        event = turn.event
        if event.type == "emotion":
            if not self._matches_emotion(event):
                return False
        elif self.risk_above is not None and (event.risk is None or event.risk <= self.risk_above):
            return False
        return (
            (self.flags is None or any(flag in event.flags for flag in self.flags))
            and (self.language is None or event.language in self.language)
            and (self.role is None or turn.role in self.role)
            and (self.mood_below is None or turn.mood.level < self.mood_below)
            and (self.mood_above is None or turn.mood.level > self.mood_above)
            and (self.trend is None or turn.mood.trend in self.trend)
            and (self.phrases is None or self._phrase_pattern.search(_normalize_text(turn.text)) is not None)
        )

    def _matches_emotion(self, event: EmotionEvent) -> bool:
        if self.emotion is not None:
            if event.emotion not in self.emotion:
                return False
            if sum(event.probabilities.get(name, 0) for name in set(self.emotion)) < (self.confidence or 0):
                return False
        return (self.elicitor is None or event.elicitor in self.elicitor) and (
            self.conduct is None or event.conduct in self.conduct
        )

    def find_unsupported_field(self, manifest: Manifest) -> tuple[str, str] | None:
        """Return the first field that needs an output missing from `manifest`, with the reason, or None."""
        if self.risk_above is not None and "forecast" not in manifest.heads:
            return "risk_above", f"the model {manifest.id} makes no forecast"
        labels_by_field = {name: manifest.heads.get(name, []) for name in ("emotion", "elicitor", "conduct")}
        labels_by_field["flags"] = [*manifest.get_flags(self.target_speaker), *MONITOR_FLAGS]
        for field_name, supported_labels in labels_by_field.items():
            for label in getattr(self, field_name) or ():
                if label not in supported_labels:
                    return field_name, (
                        f"the model {manifest.id} has no {label!r} for {self.target_speaker} turns;"
                        f" it has {', '.join(supported_labels) or 'none'}"
                    )
        return None


class Rule(StrictConfigModel):
    """An alert rule. It is satisfied while `count` of the last `of_last` turns match `within` a duration."""

    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*$", max_length=64)]
    description: Annotated[str, Field(max_length=500)] = ""
    severity: Severity = "warning"
    when: Condition
    count: _TurnCount = 1
    of_last: _TurnCount | None = None
    within: Annotated[Seconds, Field(gt=0)] | None = None
    tags: dict[str, OneOrMore[TagValue]] = Field(default_factory=dict)
    """The rule applies only to conversations that have each of these tags, with one of its values."""
    resolve_on: Literal["recovery", "handover", "end"] = "recovery"
    """What resolves an episode before the conversation ends. With `end`, nothing does.

    With `handover`, a human agent's next turn does, and a recovery only while the role is unknown.
    """
    resolve_after: _TurnCount = 3
    """An episode recovers once the rule is unsatisfied and this many consecutive turns have not matched."""
    repeat: bool = False
    """Whether a match during an open episode fires again, as an additional episode."""
    cooldown: Seconds = 0
    """The minimum time from one firing to the next in a conversation."""

    @model_validator(mode="after")
    def _validate_window_size(self) -> Self:
        if self.of_last is not None and self.of_last < self.count:
            raise ValueError(f"count is {self.count}, which is more than of_last ({self.of_last})")
        return self

    @cached_property
    def window_turns(self) -> int | None:
        """The window size in turns. With neither `of_last` nor `within`, matches must be consecutive."""
        return self.of_last or (None if self.within else self.count)

    def applies_to(self, tags: Mapping[str, str]) -> bool:
        """Return whether the rule applies to a conversation with `tags`."""
        return all(tags.get(name) in values for name, values in self.tags.items())


Rules = Sequence[Rule]
