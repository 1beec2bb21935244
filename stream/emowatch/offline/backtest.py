"""Evaluates alert rules on past conversations, and measures their accuracy against labels.

This module performs no I/O. It passes the monitor's rule inputs to the same evaluation code, so one inference
pass serves any number of rule sets. The field names of the report dataclasses are the keys of `backtest
--json`.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from emowatch.domain.events import AlertEvent, EmotionEvent
from emowatch.domain.mood import Mood
from emowatch.model.manifest import Manifest
from emowatch.monitor.conversation import ScoringConfig
from emowatch.rules import evaluation
from emowatch.rules.definitions import Rule, RuleInput, Rules

_EMOTION_CONDITIONS = frozenset({"emotion", "confidence"})
_MOOD_CONDITIONS = frozenset({"mood_below", "mood_above", "trend"})


def _compute_ratio(numerator: int, denominator: int) -> float | None:
    return numerator / denominator if denominator else None


@dataclass(frozen=True)
class RuleAccuracy:
    """Per-conversation accuracy of a rule, against the same rule evaluated on the ground-truth labels.

    Both evaluations use only the labelled turns. `right`, `false` and `missed` count the true positives,
    false positives and false negatives.
    """

    conversations: int
    right: int
    false: int
    missed: int
    precision: float | None
    recall: float | None
    false_per_1000: float


@dataclass(frozen=True)
class ForecastAccuracy:
    """The fraction of next user turns that are negative, after an alert and after any system turn."""

    alerts: int
    negative_after_alert: float | None
    base_rate: float


@dataclass(frozen=True)
class RuleReport:
    """The alert counts of one rule, and its accuracy if the input has applicable labels."""

    rule: str
    severity: str
    alerts: int
    conversations: int
    alerts_per_1000: float
    accuracy: RuleAccuracy | None
    forecast: ForecastAccuracy | None


@dataclass
class _RuleEvaluator:
    """Evaluates one rule on one sequence of rule inputs, with a separate state for each conversation."""

    rule: Rule
    states_by_conversation: dict[str, dict[str, evaluation.RuleState]] = field(default_factory=dict)
    alerted_ids: set[str] = field(default_factory=set)

    def evaluate_turn(self, rule_input: RuleInput) -> AlertEvent | None:
        """Evaluate the rule on `rule_input`, and return the alert if it starts firing."""
        conversation_id = rule_input.event.conversation_id
        rule_states = self.states_by_conversation.pop(conversation_id, {})
        alerts = evaluation.evaluate_rules(rule_states, [self.rule], rule_input)
        if rule_states:
            self.states_by_conversation[conversation_id] = rule_states
        if not alerts or alerts[0].status != "firing":
            return None
        self.alerted_ids.add(conversation_id)
        return alerts[0]


class _RuleBacktest:
    """Evaluates one rule on all turns, on the labelled turns' predictions, and on their labels."""

    def __init__(self, rule: Rule) -> None:
        self.rule = rule
        self.all_turns, self.predictions, self.ground_truth = (
            _RuleEvaluator(rule),
            _RuleEvaluator(rule),
            _RuleEvaluator(rule),
        )
        self.alert_count = 0
        self.labelled_ids: set[str] = set()
        self.pending_forecast_ids: set[str] = set()
        self.next_turn_counts: Counter[bool] = Counter()

    def is_decidable_from(self, label: str, manifest: Manifest) -> bool:
        """Return whether `label` determines if a turn should match the rule.

        A negated label, such as `not_abusive`, does so only for a rule on that emotion alone.
        """
        conditions = self.rule.when
        if conditions.target_speaker != "user" or conditions.specified_fields & {"elicitor", "conduct"}:
            return False
        if label in manifest.heads["emotion"]:
            return bool(conditions.specified_fields & (_EMOTION_CONDITIONS | _MOOD_CONDITIONS))
        negated_labels = [f"not_{name}" for name in conditions.emotion or ()]
        return not conditions.specified_fields & _MOOD_CONDITIONS and [label] == negated_labels


class Backtest:
    """Accumulates the results of `rules`. Memory use grows with conversations, but not with turns."""

    def __init__(self, rules: Rules, manifest: Manifest) -> None:
        self._scoring_config = ScoringConfig(manifest, rules)
        self._rule_backtests = [_RuleBacktest(rule) for rule in rules]
        self._is_negative_by_label = {
            label.name: label.name in manifest.risk_emotions for label in manifest.labels
        }
        self._conversation_ids: set[str] = set()
        self._ground_truth_moods: defaultdict[str, Mood] = defaultdict(Mood)
        self._pending_forecast_ids: set[str] = set()
        self._next_turn_counts: Counter[bool] = Counter()
        self._has_negated_labels = False
        self.user_turn_count = 0
        self.unsupported_turn_count = 0
        """The number of user turns that are unscored because of their language."""
        self.unknown_labels: Counter[str] = Counter()
        """The counts of labels that the model does not have. Their turns are treated as unlabelled."""

    @property
    def conversation_count(self) -> int:
        """The number of distinct conversation IDs so far."""
        return len(self._conversation_ids)

    def add_turn(
        self, rule_input: RuleInput, label: str | None = None, *, ends: bool = False
    ) -> list[AlertEvent]:
        """Evaluate the rules on the next turn's `rule_input`, and return the alerts that fire.

        `label` is the ground-truth emotion, if known. `ends` is true if the turn ends its conversation.
        """
        event = rule_input.event
        conversation_id = event.conversation_id
        self._conversation_ids.add(conversation_id)
        if event.type == "satisfaction":
            self._pending_forecast_ids.add(conversation_id)
        else:
            self.user_turn_count += "button" not in event.flags
            self.unsupported_turn_count += "unsupported_language" in event.flags
            label = label and self._resolve_label(label)
            self._count_next_turn(conversation_id, self._is_negative_by_label.get(label or ""))
            if label:
                self._has_negated_labels |= label not in self._is_negative_by_label
                self._evaluate_labelled_turn(rule_input, event, label)
        fired_alerts = []
        for rule_backtest in self._rule_backtests:
            if alert := rule_backtest.all_turns.evaluate_turn(rule_input):
                fired_alerts.append(alert)
                rule_backtest.alert_count += 1
                if rule_backtest.rule.when.risk_above is not None:
                    rule_backtest.pending_forecast_ids.add(conversation_id)
        if ends:
            self.end_conversation(conversation_id)
        return fired_alerts

    def get_alerted_conversations(self) -> dict[str, set[str]]:
        """Return the IDs of the conversations in which each rule fired, by rule name."""
        return {
            rule_backtest.rule.name: rule_backtest.all_turns.alerted_ids
            for rule_backtest in self._rule_backtests
        }

    def build_reports(self) -> list[RuleReport]:
        """Return a report for each rule."""
        return [
            RuleReport(
                rule=rule_backtest.rule.name,
                severity=rule_backtest.rule.severity,
                alerts=rule_backtest.alert_count,
                conversations=len(rule_backtest.all_turns.alerted_ids),
                alerts_per_1000=1000 * rule_backtest.alert_count / max(self.conversation_count, 1),
                accuracy=_compute_accuracy(rule_backtest),
                forecast=self._compute_forecast_accuracy(rule_backtest),
            )
            for rule_backtest in self._rule_backtests
        ]

    def _resolve_label(self, label: str) -> str | None:
        for candidate in (label, label.strip().lower()):
            if (
                candidate in self._is_negative_by_label
                or candidate.removeprefix("not_") in self._is_negative_by_label
            ):
                return candidate
        self.unknown_labels[label] += 1
        return None

    def _evaluate_labelled_turn(self, rule_input: RuleInput, event: EmotionEvent, label: str) -> None:
        conversation_id, probabilities = event.conversation_id, {label: 1.0}
        mood_score = self._scoring_config.compute_mood_score(probabilities)
        mood = self._ground_truth_moods[conversation_id].add_score(mood_score)
        self._ground_truth_moods[conversation_id] = mood
        # An annotator could read the turn, so an alert that the model misses because of its language is a
        # false negative.
        flags = [flag for flag in event.flags if flag != "unsupported_language"]
        ground_truth_event = event.model_copy(
            update={"emotion": label, "probabilities": probabilities, "flags": flags}
        )
        ground_truth_input = rule_input._replace(event=ground_truth_event, mood=mood)
        for rule_backtest in self._rule_backtests:
            is_decidable = rule_backtest.is_decidable_from(label, self._scoring_config.manifest)
            if is_decidable and rule_backtest.rule.applies_to(event.tags):
                rule_backtest.labelled_ids.add(conversation_id)
                rule_backtest.predictions.evaluate_turn(rule_input)
                rule_backtest.ground_truth.evaluate_turn(ground_truth_input)

    def _count_next_turn(self, conversation_id: str, is_negative: bool | None) -> None:
        """Count the user turn that follows a system turn or a risk alert, unless `is_negative` is None."""
        rule_counters = [
            (rule_backtest.pending_forecast_ids, rule_backtest.next_turn_counts)
            for rule_backtest in self._rule_backtests
        ]
        for pending_ids, counts in [(self._pending_forecast_ids, self._next_turn_counts), *rule_counters]:
            if conversation_id in pending_ids and is_negative is not None:
                counts[is_negative] += 1
            pending_ids.discard(conversation_id)

    def end_conversation(self, conversation_id: str) -> None:
        """Discard the rule states and the ground-truth mood of `conversation_id`."""
        self._count_next_turn(conversation_id, None)
        self._ground_truth_moods.pop(conversation_id, None)
        for rule_backtest in self._rule_backtests:
            for evaluator in (rule_backtest.all_turns, rule_backtest.predictions, rule_backtest.ground_truth):
                evaluator.states_by_conversation.pop(conversation_id, None)

    def _compute_forecast_accuracy(self, rule_backtest: _RuleBacktest) -> ForecastAccuracy | None:
        # With negated labels such as `not_abusive`, only abusive turns are counted, so every forecast would
        # appear correct.
        if (
            rule_backtest.rule.when.risk_above is None
            or not self._next_turn_counts
            or self._has_negated_labels
        ):
            return None
        labelled_count = rule_backtest.next_turn_counts.total()
        return ForecastAccuracy(
            labelled_count,
            _compute_ratio(rule_backtest.next_turn_counts[True], labelled_count),
            self._next_turn_counts[True] / self._next_turn_counts.total(),
        )


def _compute_accuracy(rule_backtest: _RuleBacktest) -> RuleAccuracy | None:
    if not rule_backtest.labelled_ids:
        return None
    predicted_ids, expected_ids = (
        rule_backtest.predictions.alerted_ids,
        rule_backtest.ground_truth.alerted_ids,
    )
    true_positives, false_positives = len(predicted_ids & expected_ids), len(predicted_ids - expected_ids)
    return RuleAccuracy(
        conversations=len(rule_backtest.labelled_ids),
        right=true_positives,
        false=false_positives,
        missed=len(expected_ids - predicted_ids),
        precision=_compute_ratio(true_positives, len(predicted_ids)),
        recall=_compute_ratio(true_positives, len(expected_ids)),
        false_per_1000=1000 * false_positives / len(rule_backtest.labelled_ids),
    )


@dataclass(frozen=True)
class RuleDiff:
    """The conversations in which the rule named `rule` fires under only one of two rule sets."""

    rule: str
    gained: list[str]
    lost: list[str]


def compare_backtests(new: Backtest, old: Backtest) -> list[RuleDiff]:
    """Return the rules that fire in different conversations in the backtests `new` and `old`."""
    new_ids_by_rule, old_ids_by_rule = new.get_alerted_conversations(), old.get_alerted_conversations()
    id_sets = {
        rule_name: (new_ids_by_rule.get(rule_name, set()), old_ids_by_rule.get(rule_name, set()))
        for rule_name in new_ids_by_rule | old_ids_by_rule
    }
    return [
        RuleDiff(rule_name, sorted(new_ids - old_ids), sorted(old_ids - new_ids))
        for rule_name, (new_ids, old_ids) in id_sets.items()
        if new_ids != old_ids
    ]
