"""DialogueRNN (Majumder et al. 2019) and COSMIC (Ghosal et al. 2020), in the forward direction only."""

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from emowatch_trainer.models.commonsense import RELATIONS
from emowatch_trainer.models.features import FeatureModel
from emowatch_trainer.models.heads import Heads, Logits
from emowatch_trainer.recipe import Recipe

_COSMIC_RELATION_INDICES = [
    list(RELATIONS).index(name) for name in ("xIntent", "xEffect", "oEffect", "xReact", "oReact")
]


class _RecurrentModel(FeatureModel):
    """The layers that both models have.

    The state is the last context vectors (newest first), each party's states, the emotion vector, and the
    heads' state.
    """

    def __init__(
        self,
        recipe: Recipe,
        encoder: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase,
        slots: list[str],
        states_per_party: int,
    ) -> None:
        super().__init__(recipe, encoder.requires_grad_(False), tokenizer)
        self.width = width = recipe.model.width
        self.utterance = nn.Sequential(
            nn.Dropout(recipe.model.dropout),
            nn.Linear(encoder.config.hidden_size, width),
            nn.LayerNorm(width),
        )
        self.query = nn.Linear(width, width, bias=False)
        self.heads = Heads(recipe, width, slots, with_forecast=recipe.loss.forecast > 0)
        parties_size = recipe.model.speakers * states_per_party * width
        self._state_sizes = [recipe.model.window * width, parties_size, width, self.heads.state_size]
        self.state_size = sum(self._state_sizes)

    def _attend_to_contexts(self, utterance: Tensor, contexts: Tensor) -> Tensor:
        """Return the attention-weighted sum of the non-zero `contexts`, with `utterance` as the query."""
        keys = torch.unflatten(contexts, 1, (-1, self.width))
        scores: Tensor = (keys * self.query(utterance)[:, None]).sum(-1, keepdim=True) / self.width**0.5
        return (keys * scores.masked_fill(keys.abs().sum(-1, keepdim=True) == 0, -1e4).softmax(1)).sum(1)


class DialogueRNN(_RecurrentModel):
    """A model with a global, a party and an emotion GRU.

    A listener's state is not updated, which is the variant that the paper recommends.
    """

    def __init__(
        self, recipe: Recipe, encoder: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, slots: list[str]
    ) -> None:
        """Build the layers of `recipe` around `encoder` and its `tokenizer`, with a tracker for `slots`."""
        super().__init__(recipe, encoder, tokenizer, slots, states_per_party=1)
        self.context = nn.GRUCell(2 * self.width, self.width)
        self.party = nn.GRUCell(2 * self.width, self.width)
        self.emotion = nn.GRUCell(self.width, self.width)

    def encode_turn(self, ids: Tensor, mask: Tensor, user: Tensor, history: Tensor) -> Tensor:
        """Return the turn's utterance vector, then its one-hot speaker."""
        utterance = self.utterance(self.compute_sentence_vectors(ids, mask))
        return _concat_vectors(utterance, self.encode_speaker(ids, mask, user, history))

    def advance_state(
        self, features: Tensor, user: Tensor, slots: Tensor, state: Tensor
    ) -> tuple[Logits, Tensor]:
        """Return the logits and the next `state`, after one update of each GRU with `features`."""
        utterance, speaker_one_hot = features[:, : self.width], features[:, self.width :, None]
        contexts, parties, emotion, heads_state = torch.split(state, self._state_sizes, -1)
        parties = torch.unflatten(parties, 1, (-1, self.width))
        speaker_state = (parties * speaker_one_hot).sum(1)

        context = self.context(_concat_vectors(utterance, speaker_state), contexts[:, : self.width])
        attended = self._attend_to_contexts(utterance, contexts)
        speaker_state = self.party(_concat_vectors(utterance, attended), speaker_state)
        emotion = self.emotion(speaker_state, emotion)

        logits, heads_state = self.heads(emotion, user, slots, heads_state)
        parties = torch.where(speaker_one_hot > 0, speaker_state[:, None], parties).flatten(1)
        return logits, _concat_vectors(context, contexts[:, : -self.width], parties, emotion, heads_state)


class Cosmic(_RecurrentModel):
    """A model in which commonsense updates each party's internal and external state.

    It also updates the speaker's intent state.
    """

    def __init__(
        self, recipe: Recipe, encoder: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, slots: list[str]
    ) -> None:
        """Build the layers of `recipe` around `encoder` and its `tokenizer`, with a tracker for `slots`."""
        super().__init__(recipe, encoder, tokenizer, slots, states_per_party=3)
        width, relation_width = self.width, recipe.commonsense.width
        relation_sizes = [relation_width] * len(_COSMIC_RELATION_INDICES)
        self._feature_sizes = [width, recipe.model.speakers, *relation_sizes]
        self.context = nn.GRUCell(3 * width, width)
        self.internal = nn.GRUCell(width + relation_width, width)
        self.external = nn.GRUCell(2 * width + relation_width, width)
        self.intent = nn.GRUCell(relation_width + width, width)
        self.emotion = nn.GRUCell(4 * width, width)

    def encode_turn(self, ids: Tensor, mask: Tensor, user: Tensor, history: Tensor) -> Tensor:
        """Return the turn's utterance vector, its one-hot speaker, then its five commonsense vectors."""
        sentence = self.compute_sentence_vectors(ids, mask)
        commonsense = self.student(sentence)[:, _COSMIC_RELATION_INDICES].flatten(1)
        utterance = self.utterance(sentence)
        return _concat_vectors(utterance, self.encode_speaker(ids, mask, user, history), commonsense)

    def advance_state(
        self, features: Tensor, user: Tensor, slots: Tensor, state: Tensor
    ) -> tuple[Logits, Tensor]:
        """Return the logits and the next `state`, after one update of each GRU with `features`."""
        utterance, speaker_one_hot, x_intent, x_effect, o_effect, x_react, o_react = torch.split(
            features, self._feature_sizes, -1
        )
        contexts, parties, emotion, heads_state = torch.split(state, self._state_sizes, -1)
        internal, external, intents = torch.unflatten(parties, 1, (3, -1, self.width)).unbind(1)
        speaker_one_hot = speaker_one_hot[:, :, None]

        def select_speaker(states: Tensor) -> Tensor:
            return (states * speaker_one_hot).sum(1)

        def update_parties(
            cell: nn.GRUCell,
            states: Tensor,
            shared_input: Tensor,
            speaker_input: Tensor,
            listener_input: Tensor,
        ) -> Tensor:
            inputs = torch.where(
                speaker_one_hot > 0,
                _concat_vectors(shared_input, speaker_input)[:, None],
                _concat_vectors(shared_input, listener_input)[:, None],
            )
            updated: Tensor = cell(inputs.flatten(0, 1), states.flatten(0, 1))
            return updated.view(states.shape)

        context_input = _concat_vectors(utterance, select_speaker(internal), select_speaker(external))
        context = self.context(context_input, contexts[:, : self.width])
        attended = self._attend_to_contexts(utterance, contexts)
        internal = update_parties(self.internal, internal, attended, x_effect, o_effect)
        external = update_parties(
            self.external, external, _concat_vectors(attended, utterance), x_react, o_react
        )
        intent = self.intent(_concat_vectors(x_intent, select_speaker(internal)), select_speaker(intents))
        emotion_input = _concat_vectors(utterance, select_speaker(internal), select_speaker(external), intent)
        emotion = self.emotion(emotion_input, emotion)

        logits, heads_state = self.heads(emotion, user, slots, heads_state)
        intents = torch.where(speaker_one_hot > 0, intent[:, None], intents)
        parties = torch.cat([internal, external, intents], 1)
        return logits, _concat_vectors(
            context, contexts[:, : -self.width], parties.flatten(1), emotion, heads_state
        )


def _concat_vectors(*vectors: Tensor) -> Tensor:
    return torch.cat(vectors, -1)
