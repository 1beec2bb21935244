"""Evaluates rules, without I/O. Each episode produces one `firing` alert and one `resolved` alert.

The rule state is stored as JSON, in which a field's key is its alias if it has one.
"""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated, NamedTuple

from pydantic import Field

from emowatch.domain.events import AlertEvent, ResolutionReason, Severity, compute_event_id
from emowatch.domain.turns import Role
from emowatch.rules.definitions import Rule, RuleInput, Rules

_MAX_EVIDENCE_TURNS = 20
_MAX_EARLIER_EPISODES = 19


class RuleMatch(NamedTuple):
    """A turn that matched a rule. It is stored as a JSON array, so the field order must not change."""

    turn_number: int
    event_time: float
    turn_id: str


@dataclass(slots=True)
class Episode:
    """An open alert. It holds every field of its resolution, because the rule may be removed before that."""

    id: str
    description: str
    severity: Severity
    turn_ids: list[str]
    consecutive_miss_count: Annotated[int, Field(alias="misses")] = 0
    role: Role | None = None


@dataclass(slots=True)
class RuleState:
    """The state of one rule in one conversation. Its size does not depend on the conversation's length."""

    matches: list[RuleMatch] = field(default_factory=list)
    episode: Episode | None = None
    cooldown_end_time: Annotated[float, Field(alias="cools_at")] = 0.0
    earlier_episodes: list[Episode] = field(default_factory=list)
    """The open episodes that precede `episode`, if the rule has `repeat`. They resolve together with it."""

    @property
    def open_episodes(self) -> list[Episode]:
        """All open episodes, oldest first."""
        return [*self.earlier_episodes, self.episode] if self.episode else []


class AlertContext(NamedTuple):
    """The fields that an alert copies from the event that causes it."""

    conversation_id: str
    timestamp: datetime
    tags: dict[str, str]
    language: str | None


def evaluate_rules(rule_states: dict[str, RuleState], rules: Rules, turn: RuleInput) -> list[AlertEvent]:
    """Evaluate `rules` on a conversation's next `turn`, and return the alerts that fire or resolve.

    `rule_states` is keyed by rule name, and is updated in place.
    """
    alerts = []
    if rule_states:
        for rule_name in sorted(rule_states.keys() - {rule.name for rule in rules}):
            alerts += _resolve_episodes(rule_states.pop(rule_name), rule_name, turn, "rule_removed")
    for rule in rules:
        if rule.resolve_on == "handover" and rule.name in rule_states and _is_handover(turn):
            alerts += _resolve_episodes(rule_states[rule.name], rule.name, turn, "handover")
        if not rule.when.can_evaluate(turn):
            continue
        is_match = rule.when.matches_turn(turn) and rule.applies_to(turn.event.tags)
        if not is_match and rule.name not in rule_states:
            continue
        state = rule_states.setdefault(rule.name, RuleState())
        alerts += _update_rule_state(state, rule, turn, is_match)
        if not (state.matches or state.episode or state.cooldown_end_time > turn.latest_time):
            del rule_states[rule.name]
    return alerts


def resolve_open_episodes(rule_states: dict[str, RuleState], context: AlertContext) -> list[AlertEvent]:
    """Return an `ended` resolution, with the fields of `context`, for each open episode in `rule_states`."""
    return [
        _build_alert(rule_name, episode, context, "ended")
        for rule_name, state in rule_states.items()
        for episode in state.open_episodes
    ]


def _update_rule_state(state: RuleState, rule: Rule, turn: RuleInput, is_match: bool) -> list[AlertEvent]:
    """Update `state` with `turn`, and return the alerts of the episodes that start or end."""
    event = turn.event
    if is_match:
        state.matches.append(RuleMatch(turn.turn_number, event.timestamp.timestamp(), event.turn_id))
    state.matches = [
        match
        for match in state.matches
        if (rule.window_turns is None or turn.turn_number - match.turn_number < rule.window_turns)
        and (rule.within is None or turn.latest_time - match.event_time <= rule.within)
    ][-rule.count :]
    is_satisfied = len(state.matches) == rule.count
    can_fire = is_match and is_satisfied and turn.latest_time >= state.cooldown_end_time

    if state.episode and rule.repeat and can_fire and len(state.earlier_episodes) < _MAX_EARLIER_EPISODES:
        state.earlier_episodes.append(state.episode)
    elif episode := state.episode:
        episode.consecutive_miss_count = 0 if is_match else episode.consecutive_miss_count + 1
        if is_match and len(episode.turn_ids) < _MAX_EVIDENCE_TURNS:
            episode.turn_ids.append(event.turn_id)
        # If the producer sends no roles, a handover is not observable.
        can_recover = rule.resolve_on == "recovery" or (rule.resolve_on == "handover" and turn.role is None)
        if not can_recover or is_satisfied or episode.consecutive_miss_count < rule.resolve_after:
            return []
        return _resolve_episodes(state, rule.name, turn, "recovered")

    if not can_fire:
        return []
    episode_id, turn_ids = compute_event_id(event.id, rule.name), [match.turn_id for match in state.matches]
    state.episode = Episode(episode_id, rule.description, rule.severity, turn_ids, role=turn.role)
    state.cooldown_end_time = turn.latest_time + rule.cooldown
    return [_build_alert(rule.name, state.episode, _get_alert_context(turn), None)]


def _is_handover(turn: RuleInput) -> bool:
    """Return whether a human agent wrote `turn`, unless it is late and so may precede the episode."""
    return turn.speaker == "system" and turn.role == "agent" and "late" not in turn.event.flags


def _resolve_episodes(
    state: RuleState, rule_name: str, turn: RuleInput, reason: ResolutionReason
) -> list[AlertEvent]:
    """Remove the open episodes from `state`, and return their resolutions at `turn`."""
    if episodes := state.open_episodes:
        # The matches of a resolved episode do not count towards the next one.
        state.episode, state.earlier_episodes, state.matches = None, [], []
    return [_build_alert(rule_name, episode, _get_alert_context(turn), reason) for episode in episodes]


def _get_alert_context(turn: RuleInput) -> AlertContext:
    return AlertContext(
        turn.event.conversation_id, turn.event.timestamp, turn.event.tags, turn.event.language
    )


def _build_alert(
    rule_name: str,
    episode: Episode,
    context: AlertContext,
    resolution_reason: ResolutionReason | None,
) -> AlertEvent:
    return AlertEvent(
        id=compute_event_id(episode.id, "resolved") if resolution_reason else episode.id,
        **context._asdict(),
        rule=rule_name,
        description=episode.description,
        severity=episode.severity,
        status="resolved" if resolution_reason else "firing",
        episode=episode.id,
        turn_ids=episode.turn_ids,
        reason=resolution_reason,
        role=episode.role,
    )
