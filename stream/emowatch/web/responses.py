"""The response bodies of the HTTP API. Their field names are public."""

from dataclasses import dataclass
from datetime import date, datetime

from pydantic import JsonValue

from emowatch.domain.events import Event, ResolutionReason, Severity, Trend
from emowatch.domain.turns import Role, Speaker
from emowatch.web.annotations import ReviewStatus


@dataclass(slots=True)
class TurnExcerpt:
    """The truncated text of a turn. The dashboard blurs it if `abusive` is true."""

    speaker: Speaker
    role: Role | None
    text: str
    abusive: bool
    flags: list[str]


@dataclass(slots=True)
class AlertReview:
    """A change of an alert's status by the reviewer `name`."""

    status: ReviewStatus
    name: str
    note: str
    time: datetime


@dataclass(slots=True)
class Alert:
    """One episode of a rule. Only reviews change `status`; `resolved` is the reason why the episode ended."""

    id: str
    conversation_id: str
    rule: str
    description: str
    severity: Severity
    timestamp: datetime
    raised: datetime
    tags: dict[str, str]
    language: str | None
    speaker: Speaker | None
    role: Role | None
    turn_ids: list[str]
    quote: TurnExcerpt | None
    resolved: ResolutionReason | None
    status: ReviewStatus
    reviews: list[AlertReview]


@dataclass(slots=True)
class PendingAlert:
    """An alert that is new or acknowledged."""

    id: str
    rule: str
    severity: Severity
    status: ReviewStatus


@dataclass(slots=True)
class ConversationSummary:
    """A list item. `quote` is the most severe new alert's evidence, or otherwise the last user turn.

    `flags` lists the model flags of all its turns, with corrections applied.
    """

    conversation_id: str
    open: bool
    updated: datetime
    tags: dict[str, str]
    mood: float
    moods: list[float]
    emotion: str | None
    flags: list[str]
    alerts: list[PendingAlert]
    quote: TurnExcerpt


@dataclass(slots=True)
class CorrectedLabel:
    """The label and the flags that the reviewer `name` assigned to a turn. Null means not reviewed."""

    id: str
    label: str | None
    flags: list[str] | None
    name: str
    time: datetime


@dataclass(slots=True)
class TranscriptTurn:
    """A turn. `emotion` and `flags` ignore corrections. `state` holds the bot's slots if they changed."""

    position: int
    turn_id: str
    speaker: Speaker
    role: Role | None
    text: str
    timestamp: datetime
    first: bool
    emotion: str | None
    confidence: float | None
    elicitor: str | None
    risk: float | None
    language: str | None
    mood: float
    flags: list[str]
    state: dict[str, JsonValue] | None
    abusive: bool
    evidence_for: list[str]
    correction: CorrectedLabel | None


@dataclass(slots=True)
class Conversation:
    """A conversation. `turns` is in timestamp order, and `earlier` counts the omitted turns before them."""

    conversation_id: str
    open: bool
    updated: datetime
    expires: datetime
    tags: dict[str, str]
    mood: float
    trend: Trend
    state: dict[str, JsonValue]
    chat_url: str | None
    alerts: list[Alert]
    earlier: int
    turns: list[TranscriptTurn]


@dataclass(slots=True)
class ConversationTotals:
    """The counts of open and unhappy conversations, and of new alerts by severity. Filters do not apply."""

    open: int
    unhappy: int
    new_alerts: dict[Severity, int]


@dataclass(slots=True)
class ConversationPage:
    """A page of conversations. `total` counts the matches on all pages."""

    total: int
    conversations: list[ConversationSummary]
    totals: ConversationTotals


@dataclass(slots=True)
class AlertPage:
    """A page of alerts. `total` counts the matches on all pages; `by_status` counts all alerts."""

    total: int
    alerts: list[Alert]
    by_status: dict[ReviewStatus, int]


@dataclass(slots=True)
class CorrectionRow:
    """A correction. `emotion` and `predicted_flags` are the model's; `label` and `flags` the reviewer's."""

    id: str
    conversation_id: str
    turn_id: str
    quote: TurnExcerpt
    emotion: str | None
    label: str | None
    predicted_flags: list[str]
    flags: list[str] | None
    name: str
    time: datetime


@dataclass(slots=True)
class CorrectionPage:
    """A page of corrections. `total` counts those on all pages."""

    total: int
    corrections: list[CorrectionRow]


@dataclass(slots=True)
class PeriodStatistics:
    """A period's counts. `seconds_to_acknowledge` is the `acknowledged` alerts' mean time to first review.

    `user_turns` counts the scored user turns, and `unsupported_language` the unscored ones.
    """

    user_turns: int
    unsupported_language: int
    emotions: dict[str, int]
    alerts: int
    false_alerts: int
    acknowledged: int
    seconds_to_acknowledge: float | None


@dataclass(slots=True)
class PeriodComparison:
    """The statistics of both periods for the rule or tag value `name`."""

    name: str
    current: PeriodStatistics
    previous: PeriodStatistics


@dataclass(slots=True)
class DailyStatistics:
    """The statistics of one UTC day."""

    date: date
    figures: PeriodStatistics


@dataclass(slots=True)
class Trends:
    """Two periods. `days` covers the previous and then the current one. `tags` lists the tags with counts."""

    current: PeriodStatistics
    previous: PeriodStatistics
    days: list[DailyStatistics]
    by_rule: list[PeriodComparison]
    by_value: list[PeriodComparison]
    tags: list[str]


@dataclass(slots=True)
class ReplyStatistics:
    """A reply. Of the `answered` user turns after it, `upset` were upset, as in `conversation_id`."""

    text: str
    role: Role | None
    answered: int
    upset: int
    conversation_id: str


@dataclass(slots=True)
class Status:
    """The server's status. `stale` lists why the data may be out of date, and is empty if it is current."""

    time: datetime
    stale: list[str]
    last_turn: datetime | None
    new_alerts: int


@dataclass(slots=True)
class Session:
    """The dashboard's startup data. `user` is the name from a trusted proxy; `retention` is in seconds."""

    user: str | None
    can_sign_out: bool
    demo: bool
    labels: dict[str, float]
    flags: dict[Speaker, list[str]]
    retention: float


@dataclass(slots=True)
class Filters:
    """The tag values and rule names that are available as filters."""

    tags: dict[str, list[str]]
    rules: list[str]


@dataclass(slots=True)
class TurnRejection:
    """A valid turn that could not be scored. It may be sent again."""

    conversation_id: str
    turn_id: str | None
    reason: str


@dataclass(slots=True)
class ScoredResponse:
    """The events of the scored turns. `rejected` is present only if a turn could not be scored."""

    events: list[Event]
    rejected: list[TurnRejection] | None = None


@dataclass(slots=True)
class QueuedResponse:
    """The number of turns that Kafka has acknowledged."""

    accepted: int
