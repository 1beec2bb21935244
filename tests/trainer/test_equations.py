"""The losses and the state fusion, against values computed by hand from Feng et al. 2023."""

from math import log, tanh

import pytest
import torch

from emowatch_trainer.corpora.schema import CorpusTurn
from emowatch_trainer.data.batches import UNKNOWN, build_targets
from emowatch_trainer.data.examples import Example, tokenize_corpus
from emowatch_trainer.labels import ASPECTS, EMOWOZ_NAMES, FLAGS, compute_emotion_distances
from emowatch_trainer.models.dialogue import FEATURES
from emowatch_trainer.models.heads import TaskEncoder
from emowatch_trainer.recipe import Recipe
from emowatch_trainer.runs import build_chunker
from emowatch_trainer.training import losses
from tests.trainer.toy_project import build_tokenizer

CPU = torch.device("cpu")
# Both lists are in the order neutral, fearful, dissatisfied, apologetic, abusive, excited, satisfied.
PROBABILITIES = [0.1, 0.05, 0.4, 0.05, 0.2, 0.1, 0.1]
DISTANCES_FROM_DISSATISFIED = [log(2.5), log(2), 0, log(2), log(2), log(4), log(3)]
EMO_DIST_LOSS = -sum(
    distance * log(1 - probability)
    for distance, probability in zip(DISTANCES_FROM_DISSATISFIED, PROBABILITIES, strict=True)
) / sum(DISTANCES_FROM_DISSATISFIED)


def make_turn(label=None, speaker="user", **fields):
    return CorpusTurn(conversation_id="c", speaker=speaker, text="", label=label, **fields)


def compute_example_loss(example, extra_logits=None, **recipe_fields):
    """Return the loss of `example` if the model predicts `PROBABILITIES` and uniform aspects."""
    logits = {"emotion": torch.tensor([PROBABILITIES]).log()}
    logits |= {aspect: torch.zeros(1, len(values)) for aspect, values in ASPECTS.items()}
    recipe = Recipe(name="r", data={"d": {"corpus": "d"}}, **recipe_fields)
    user = torch.tensor([[float(example.turn.speaker == "user")]])
    targets = build_targets([example], [], CPU)
    return losses.compute_total_loss(logits | (extra_logits or {}), targets, user, recipe).item()


def compute_label_loss(label, teacher_probabilities=None, rating=None, **loss_weights):
    example = Example(make_turn(label, rating=rating), [], teacher_probabilities=teacher_probabilities)
    return compute_example_loss(example, loss=loss_weights, distil={"weight": 0.25})


def test_emotion_distances_match_equation_7():
    distances = compute_emotion_distances()
    assert distances[EMOWOZ_NAMES.index("dissatisfied")] == pytest.approx(DISTANCES_FROM_DISSATISFIED)
    assert distances[EMOWOZ_NAMES.index("neutral"), EMOWOZ_NAMES.index("abusive")] == pytest.approx(log(3.5))
    assert (distances == distances.T).all()


def test_emo_dist_loss_matches_equation_13():
    loss = losses.compute_emo_dist_loss(torch.tensor([PROBABILITIES]).log(), torch.tensor([2]))
    assert loss.item() == pytest.approx(EMO_DIST_LOSS)


def test_emo_dist_loss_is_finite_for_a_saturated_wrong_prediction():
    logits = torch.tensor([[200.0, 0, 0, 0, 0, 0, 0]], requires_grad=True)
    loss = losses.compute_emo_dist_loss(logits, torch.tensor([2]))
    loss.backward()
    assert loss.item() == pytest.approx((200 - log(6)) * log(2.5) / sum(DISTANCES_FROM_DISSATISFIED))
    assert logits.grad.isfinite().all()


def test_aspect_losses_are_weighted_by_one_minus_alpha_as_in_equation_14():
    expected = 0.4 * EMO_DIST_LOSS + 0.6 / 3 * (log(3) + log(3) + log(2))
    assert compute_label_loss("dissatisfied", alpha=0.4, cross_entropy=0, emo_dist=1) == pytest.approx(
        expected
    )


def test_neutral_label_has_no_elicitor_loss():
    expected = 0.4 * -log(0.1) + 0.2 * (log(3) + log(2))
    assert compute_label_loss("neutral", alpha=0.4) == pytest.approx(expected)


def test_partial_label_penalizes_only_the_excluded_emotions():
    assert compute_label_loss("not_abusive", alpha=1, emo_dist=1) == pytest.approx(-log(0.8))
    assert compute_label_loss(None, emo_dist=1) == pytest.approx(0)


def test_teacher_weight_is_distil_weight_with_a_label_and_one_without():
    teacher = torch.tensor([0.5, 0, 0, 0, 0.5, 0, 0, 0.3] + [0] * len(FLAGS))
    teacher_loss = -(log(0.1) + log(0.2)) / 2
    assert compute_label_loss(None, teacher, alpha=1) == pytest.approx(teacher_loss)
    expected = 0.75 * -log(0.4) + 0.25 * teacher_loss
    assert compute_label_loss("dissatisfied", teacher, alpha=1) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("label", "rating", "remainder_probability"),
    [
        ("fearful", 3, 0.05),
        ("neutral", 0, 0.1),
        ("dissatisfied", 6, 0.1),  # The remainder is neutral.
        ("dissatisfied", 9, 0.1),
        ("not_abusive", 2, 0.4),  # The remainder is any emotion but dissatisfied and abusive.
    ],
)
def test_rating_mixes_the_losses_of_dissatisfied_and_the_label(label, rating, remainder_probability):
    expected = rating / 9 * -log(0.4) + (1 - rating / 9) * -log(remainder_probability)
    assert compute_label_loss(label, rating=rating, alpha=1) == pytest.approx(expected)


def test_rating_mixes_the_aspect_losses_too():
    dissatisfied_loss = 0.4 * -log(0.4) + 0.2 * (log(3) + log(3) + log(2))
    neutral_loss = 0.4 * -log(0.1) + 0.2 * (log(3) + log(2))
    expected = dissatisfied_loss / 3 + 2 * neutral_loss / 3
    assert compute_label_loss("neutral", rating=3, alpha=0.4) == pytest.approx(expected)


def test_abusive_label_overrides_the_rating():
    assert compute_label_loss("abusive", rating=6, alpha=1) == pytest.approx(-log(0.2))


@pytest.mark.parametrize(
    ("label", "rating", "expected"), [("neutral", 2, 2 / 9), ("dissatisfied", 6, 6 / 9), ("abusive", 3, 1)]
)
def test_forecast_target_is_the_next_rating_divided_by_nine_or_one_for_abuse(label, rating, expected):
    dialogue = [make_turn(speaker="system"), make_turn(label, rating=rating)]
    (examples,) = tokenize_corpus([dialogue], build_chunker(build_tokenizer(), 16))
    assert build_targets(examples, [], CPU).forecast[:, 0].tolist() == pytest.approx([expected, UNKNOWN])


@pytest.mark.parametrize(
    ("speaker", "gold_flags", "expected"),
    [("user", ["cancellation"], -log(0.8) - log(0.6)), ("system", ["agent_abuse"], -log(0.9))],
)
def test_each_flag_head_is_trained_only_on_turns_of_its_speaker(speaker, gold_flags, expected):
    logits = {"flags": torch.tensor([[0.8, 0.4]]).logit(), "agent_flags": torch.tensor([[0.9]]).logit()}
    example = Example(make_turn(speaker=speaker, gold_flags=gold_flags), [])
    model = {"flags": ["cancellation", "agent_abuse", "wants_human"]}
    loss = compute_example_loss(example, logits, model=model, loss={"flags": 0.5})
    assert loss == pytest.approx(0.5 * expected)


def test_feature_loss_is_the_mean_squared_error_of_rows_with_a_teacher_vector():
    examples = [
        Example(make_turn(), [], teacher_features=torch.tensor([1.0, 5.0]).half()),
        Example(make_turn(), []),
    ]
    logits = {"emotion": torch.zeros(2, 7), FEATURES: torch.tensor([[2.0, 2.0], [7.0, 7.0]])}
    recipe = Recipe(name="r", data={"d": {"corpus": "d"}}, distil={"features": 0.5})
    loss = losses.compute_total_loss(logits, build_targets(examples, [], CPU), torch.ones(2, 1), recipe)
    assert loss.item() == pytest.approx(0.5 * (1 + 9) / 2 / len(examples))


def test_last_three_states_are_fused_as_in_equations_3_and_4():
    task_encoder = TaskEncoder(width=2, slot_count=2).requires_grad_(False)
    task_encoder.tracker.weight[:] = torch.eye(2, 4)  # A slot is filled if its feature is positive.
    task_encoder.tracker.bias[:] = 0
    task_encoder.fusion.weight[:] = 0.1
    task_encoder.fusion.bias[:] = 0
    states, state_history = torch.zeros(1, 6), []
    for features, user, reported in [([1, -1], 1, 0), ([1, 1], 0, 0), ([-1, 1], 1, 0), ([-1, -1], 1, 1)]:
        _, states, encoding = task_encoder(
            torch.tensor([features]).float(), torch.tensor([[user]]), torch.full((1, 2), reported), states
        )
        state_history.append(states[0].tolist())
    assert state_history == [[1, 0, 0, 0, 0, 0], [1, 0, 0, 0, 0, 0], [0, 1, 1, 0, 0, 0], [1, 1, 0, 1, 1, 0]]
    assert encoding[0].tolist() == pytest.approx([tanh(0.4)] * 256)
