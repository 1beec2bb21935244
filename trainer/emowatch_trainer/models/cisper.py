"""CISPER (Yi et al. 2022): a masked language model predicts the emotion from a continuous prompt."""

from copy import deepcopy

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from emowatch_trainer.data.batches import TrainingBatch
from emowatch_trainer.errors import TrainerError
from emowatch_trainer.models import encoder as encoders
from emowatch_trainer.models.cloze import Cloze
from emowatch_trainer.models.commonsense import LISTENER_RELATIONS, SPEAKER_RELATIONS
from emowatch_trainer.models.features import FeatureModel
from emowatch_trainer.models.heads import Heads, Logits
from emowatch_trainer.models.prompt import BiLSTM, PromptEncoder
from emowatch_trainer.recipe import Recipe


class Cisper(FeatureModel):
    """A model whose encoder receives `start E E E P P P mask turn P P P E E E end`.

    E are the speaker's pseudo tokens and P the listener's. `views` projects a turn's features for each of
    the two, and the buffers `before` and `after` hold the template's token ids on either side of the turn.

    The state is a window of the last results of `encode_turn`, newest first, then the heads' state. The
    language model depends on that window, so it runs between `encode_turn` and `advance_state`.
    """

    def __init__(
        self, recipe: Recipe, encoder: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, slots: list[str]
    ) -> None:
        """Build the layers of `recipe` around `encoder` and its `tokenizer`, with a tracker for `slots`.

        Raises:
            TrainerError: `tokenizer` has no mask token, or the thesaurus is invalid for it.
        """
        super().__init__(recipe, encoder, tokenizer)
        self.prompt = prompt = recipe.prompt
        width, hidden_size = recipe.model.width, encoder.config.hidden_size
        self._window_turns = recipe.model.window if prompt.kind == "generated" and prompt.context else 1
        self._feature_sizes = [width, width] * recipe.uses_sentence_vectors + [recipe.model.speakers]
        self.before, self.after = (
            nn.Buffer(ids, persistent=False) for ids in _build_template(recipe, tokenizer)
        )

        if prompt.kind == "generated":
            self.sentence_encoder = deepcopy(encoder).requires_grad_(False)
            relation_width = prompt.commonsense * recipe.commonsense.width
            self.dropout = nn.Dropout(recipe.model.dropout)
            self.views = nn.ModuleList(
                nn.Linear(prompt.context * hidden_size + len(relations) * relation_width, width)
                for relations in (SPEAKER_RELATIONS, LISTENER_RELATIONS)
            )
            self.speaker = PromptEncoder(recipe, self._window_turns)
            self.listener = PromptEncoder(recipe, self._window_turns)
        elif prompt.kind == "random":
            self.pseudo_tokens = nn.Parameter(torch.randn(1, 4 * prompt.length, width))
        if prompt.kind != "fixed":
            self.lstm = BiLSTM(width, hidden_size)

        self.cloze = Cloze(recipe, encoder, tokenizer)
        self.heads = Heads(recipe, hidden_size, slots, with_forecast=recipe.loss.forecast > 0)
        nn.init.zeros_(self.heads.classifier.weight)  # Initially, only the cloze determines the emotion.
        self.trains_on_system_turns = "forecast" in self.head_names
        self._window_size = self._window_turns * sum(self._feature_sizes)
        self.state_size = self._window_size + self.heads.state_size

    @property
    def frozen_encoder(self) -> PreTrainedModel:
        """The frozen copy of the encoder that computes the sentence vectors."""
        return self.sentence_encoder

    def encode_turn(self, ids: Tensor, mask: Tensor, user: Tensor, history: Tensor) -> Tensor:
        """Return the turn's two projections, if the prompt is generated, then its one-hot speaker."""
        speaker_one_hot = self.encode_speaker(ids, mask, user, history)
        if self.prompt.kind != "generated":
            return speaker_one_hot
        sentence = self.compute_sentence_vectors(ids, mask)
        view_inputs = [[sentence] * self.prompt.context for _ in self.views]
        if self.prompt.commonsense:
            commonsense = self.student(sentence).split(len(SPEAKER_RELATIONS), 1)
            for inputs, relations in zip(view_inputs, commonsense, strict=True):
                inputs.append(relations.flatten(1))
        projections = (
            view(self.dropout(torch.cat(inputs, -1)))
            for view, inputs in zip(self.views, view_inputs, strict=True)
        )
        return torch.cat([*projections, speaker_one_hot], -1)

    def advance_state(
        self, features: Tensor, user: Tensor, slots: Tensor, state: Tensor
    ) -> tuple[Logits, Tensor]:
        """Return the logits and the next `state`. `features` is the vector of the mask token.

        The emotion head's logits are added to the cloze's, which fuses the dialogue state into the result.
        """
        logits, heads_state = self.heads(features, user, slots, state[:, self._window_size :])
        logits["emotion"] = logits["emotion"] + self.cloze(features)
        return logits, torch.cat([state[:, : self._window_size], heads_state], -1)

    def step(
        self, ids: Tensor, mask: Tensor, user: Tensor, slots: Tensor, history: Tensor, state: Tensor
    ) -> tuple[Logits, Tensor, Tensor]:
        """See `DialogueModel.step`. The window in `state` is updated before the language model runs."""
        window = torch.cat([self.encode_turn(ids, mask, user, history), state], -1)[:, : self._window_size]
        features = self._encode_mask_token(ids, mask, torch.unflatten(window, 1, (self._window_turns, -1)))
        state = torch.cat([window, state[:, self._window_size :]], -1)
        logits, state = self.advance_state(features, user, slots, state)
        return logits, self.update_history(ids, mask, user, history), state

    def _encode_rows(self, batch: TrainingBatch, history: Tensor, rows: Tensor) -> Tensor:
        # As in `forward`, row 0 is the padding that precedes a first turn.
        turns = nn.functional.pad(self.encode_turn(batch.ids, batch.mask, batch.user, history), (0, 0, 1, 0))
        previous_rows = nn.functional.pad(batch.previous_rows, (1, 0))
        window_rows = [rows + 1]
        while len(window_rows) < self._window_turns:
            window_rows.append(previous_rows[window_rows[-1]])
        return self._encode_mask_token(batch.ids[rows], batch.mask[rows], turns[torch.stack(window_rows, 1)])

    def _encode_mask_token(self, ids: Tensor, mask: Tensor, window: Tensor) -> Tensor:
        """Return the language model's vector at the mask token, with the prompt made from `window`."""
        prefix_length, suffix_length, row_count = len(self.before), len(self.after), ids.shape[0]
        source_ids = torch.cat(
            [self.before.expand(row_count, -1), ids[:, 1:-1], self.after.expand(row_count, -1)], 1
        )
        # The template's suffix moves to directly after each turn's last token, ahead of the padding.
        length = source_ids.shape[1]
        positions = torch.arange(length, device=ids.device)[None]
        suffix_offsets = positions - (mask.sum(1, keepdim=True) + prefix_length - 2)
        source_positions = torch.where(
            suffix_offsets < 0,
            positions,
            suffix_offsets.clamp(max=suffix_length - 1) + length - suffix_length,
        )
        input_ids = source_ids.gather(1, source_positions)
        prompt_embeddings = None
        if self.prompt.kind != "fixed":
            prompt = self.lstm(self._compute_pseudo_tokens(window))
            left_count = prefix_length - 2
            prompt_indices = torch.where(
                suffix_offsets >= 0,
                suffix_offsets + left_count,
                torch.where(positions <= left_count, positions - 1, -1),
            )
            one_hot = prompt_indices[:, :, None] == torch.arange(prompt.shape[1], device=ids.device)
            prompt_embeddings = one_hot.to(prompt.dtype) @ prompt
        input_mask = (suffix_offsets < suffix_length).long()
        vectors = encoders.encode_tokens(self.encoder, input_ids, input_mask, prompt_embeddings)
        return vectors[:, prefix_length - 1]

    def _compute_pseudo_tokens(self, window: Tensor) -> Tensor:
        if self.prompt.kind == "random":
            return self.pseudo_tokens
        speaker_features, listener_features, speakers = torch.split(window.float(), self._feature_sizes, -1)
        left_tokens, right_tokens = self.speaker(speaker_features, speakers).chunk(2, 1)
        return torch.cat([left_tokens, self.listener(listener_features, speakers), right_tokens], 1)


def _build_template(recipe: Recipe, tokenizer: PreTrainedTokenizerBase) -> tuple[Tensor, Tensor]:
    """Return the token ids that precede a turn's text, and those that follow it.

    A pseudo token has the padding token's id, and its embedding is added to that token's.
    """
    prompt, mask_id = recipe.prompt, tokenizer.mask_token_id
    if mask_id is None:
        raise TrainerError(f"CISPER needs a mask token, and {recipe.encoder.name} has none")
    start_id, end_id = tokenizer.encode("")
    if prompt.kind == "fixed":
        left_ids, right_ids = tokenizer.encode(prompt.template, add_special_tokens=False), []
    else:
        pseudo_ids = [tokenizer.pad_token_id] * 4 * prompt.length
        left_count = {"left": len(pseudo_ids), "both": len(pseudo_ids) // 2, "right": 0}[prompt.side]
        left_ids, right_ids = pseudo_ids[:left_count], pseudo_ids[left_count:]
    return torch.tensor([start_id, *left_ids, mask_id]), torch.tensor([*right_ids, end_id])
