"""The cloze: a masked language model predicts a word, and a thesaurus maps the words to emotions."""

from pathlib import Path

import torch
from torch import Tensor, nn
from transformers import AutoModelForMaskedLM, PreTrainedModel, PreTrainedTokenizerBase

from emowatch_trainer.errors import TrainerError
from emowatch_trainer.recipe import Recipe

# The default words for each emotion, in addition to its name.
THESAURUS = {
    "neutral": "normal plain indifferent",
    "fearful": "afraid worried sad",
    "dissatisfied": "unhappy annoyed frustrated",
    "apologetic": "sorry guilty embarrassed",
    "abusive": "rude hostile furious",
    "excited": "eager thrilled happy",
    "satisfied": "pleased grateful content",
    "surprise": "surprised shocked amazed",
    "fear": "afraid scared nervous",
    "sadness": "sad sorry unhappy",
    "joy": "happy glad excited",
    "disgust": "disgusted disgusting gross",
    "anger": "angry mad furious",
    "joyful": "happy joy excited",
    "peaceful": "calm relaxed loving",
    "powerful": "proud confident strong",
    "scared": "afraid fear nervous",
    "sad": "sadness sorry unhappy",
    "mad": "angry anger furious",
}


class Cloze(nn.Module):
    """The encoder's masked language modelling head, frozen and restricted to the thesaurus's words.

    `words` is the output projection. The buffer `others` is an additive mask with a row for each emotion,
    which excludes the other emotions' words.
    """

    def __init__(self, recipe: Recipe, encoder: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> None:
        """Build an uninitialized head for `encoder`, over the ids that `tokenizer` gives `recipe`'s words.

        Raises:
            TrainerError: An emotion has no single-token word, or two emotions have the same word.
        """
        super().__init__()
        hidden_size = encoder.config.hidden_size
        ids_by_emotion = [_get_word_ids(name, recipe, tokenizer) for name in recipe.labels.names]
        self._word_ids = [word_id for ids in ids_by_emotion for word_id in ids]
        if duplicates := [word_id for word_id in self._word_ids if self._word_ids.count(word_id) > 1]:
            word = tokenizer.decode(duplicates[0])
            raise TrainerError(f"prompt.thesaurus assigns {word!r} to two emotions")
        word_mask = [[-1e4 * (word_id not in ids) for word_id in self._word_ids] for ids in ids_by_emotion]
        self.others = nn.Buffer(torch.tensor(word_mask), persistent=False)
        self.dense = nn.Linear(hidden_size, hidden_size)
        self.norm = nn.LayerNorm(hidden_size, getattr(encoder.config, "layer_norm_eps", 1e-12))
        self.words = nn.Linear(hidden_size, len(self._word_ids))
        self.requires_grad_(False)

    def load_pretrained_head(self, name: str | Path) -> None:
        """Copy the weights of the head of the masked language model at the hub id or directory `name`.

        Layers are matched by type: BERT, DistilBERT and RoBERTa have the same three, under different names.

        Raises:
            TrainerError: The model has no such head.
        """
        masked_model, loading_info = AutoModelForMaskedLM.from_pretrained(name, output_loading_info=True)
        base_modules = set(masked_model.base_model.modules())
        layers = [
            module
            for module in masked_model.modules()
            if isinstance(module, nn.Linear | nn.LayerNorm) and module not in base_modules
        ]
        if loading_info["missing_keys"] or list(map(type, layers)) != [nn.Linear, nn.LayerNorm, nn.Linear]:
            raise TrainerError(
                f"CISPER needs an encoder with a masked-word head like BERT's, and {name} has none: "
                "try distilbert/distilbert-base-uncased"
            )
        dense, norm, decoder = (layer.state_dict() for layer in layers)
        self.dense.load_state_dict(dense)
        self.norm.load_state_dict(norm)
        self.words.load_state_dict({key: rows[self._word_ids] for key, rows in decoder.items()})

    def forward(self, mask_vector: Tensor) -> Tensor:
        """Return each emotion's logit for `mask_vector`: the log-sum-exp of the logits of its words."""
        word_logits: Tensor = self.words(self.norm(nn.functional.gelu(self.dense(mask_vector))))
        return (word_logits[:, None] + self.others).logsumexp(-1)


def _get_word_ids(emotion: str, recipe: Recipe, tokenizer: PreTrainedTokenizerBase) -> list[int]:
    """Return the ids of the words for `emotion`. The mask is one token, so multi-token words are omitted."""
    words = recipe.prompt.thesaurus.get(emotion, [emotion, *THESAURUS[emotion].split()])
    encodings = [tokenizer.encode(f" {word}", add_special_tokens=False) for word in words]
    if word_ids := {ids[0] for ids in encodings if len(ids) == 1 and ids[0] != tokenizer.unk_token_id}:
        return sorted(word_ids)
    raise TrainerError(f"no word for {emotion} is one token of the encoder: add one to prompt.thesaurus")
