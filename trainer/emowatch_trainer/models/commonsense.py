"""Commonsense features: nine ATOMIC relations (Sap et al. 2019), from a sequence-to-sequence model."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer, PreTrainedModel, PreTrainedTokenizerBase

from emowatch_trainer.device import autocast_bf16, select_device
from emowatch_trainer.errors import TrainerError
from emowatch_trainer.models.vector_cache import VectorCache
from emowatch_trainer.progress import track_progress
from emowatch_trainer.recipe import CommonsenseConfig

SPEAKER_RELATIONS = {
    "xIntent": "Why did the speaker say this?",
    "xAttr": "What is the speaker like?",
    "xNeed": "What did the speaker need?",
    "xWant": "What does the speaker want next?",
    "xEffect": "What happens to the speaker?",
    "xReact": "How does the speaker feel?",
}
LISTENER_RELATIONS = {
    "oWant": "What does the listener want next?",
    "oEffect": "What happens to the listener?",
    "oReact": "How does the listener feel?",
}
RELATIONS = SPEAKER_RELATIONS | LISTENER_RELATIONS
_TURNS_PER_BATCH = 8
_MAX_CHARACTERS = 400


class CommonsenseEncoder:
    """Encodes a turn as the decoder's first hidden state for each relation's prompt. It generates no text."""

    def __init__(self, config: CommonsenseConfig, cache_directory: Path) -> None:
        """Use the model of `config`, which loads on the first cache miss, and cache in `cache_directory`."""
        self._config = config
        # The files of a local directory can change while its name stays the same.
        modification_times = sorted(file.stat().st_mtime_ns for file in Path(config.name).glob("*"))
        fingerprint = repr([config.name, modification_times, self._format_prompts("")]).encode()
        self._cache = VectorCache(cache_directory, fingerprint)

    def encode_texts(self, texts: Sequence[str]) -> Tensor:
        """Return the vectors of `texts`, with the shape texts × relations × the model's hidden size.

        Raises:
            TrainerError: The model cannot be loaded.
        """
        order = torch.tensor([len(text) for text in texts]).argsort(stable=True)
        batches = [[texts[index] for index in indices] for indices in torch.split(order, _TURNS_PER_BATCH)]
        description = f"Encoding with {self._config.name}"
        vectors = torch.cat([self._get_vectors(batch) for batch in track_progress(batches, description)])
        return vectors[order.argsort()].view(len(texts), len(RELATIONS), -1)

    def _get_vectors(self, texts: list[str]) -> Tensor:
        return self._cache.get_or_compute(
            texts, lambda indices: self._compute_vectors([texts[index] for index in indices])
        )

    def _format_prompts(self, text: str) -> list[str]:
        return [
            self._config.template.format(text=text[:_MAX_CHARACTERS], relation=relation, question=question)
            for relation, question in RELATIONS.items()
        ]

    def _compute_vectors(self, texts: list[str]) -> Tensor:
        model, tokenizer = self._model_and_tokenizer
        prompts = [prompt for text in texts for prompt in self._format_prompts(text)]
        inputs = tokenizer(prompts, padding=True, truncation=True, return_tensors="pt").to(model.device)
        start_ids = torch.full((len(prompts), 1), model.config.decoder_start_token_id, device=model.device)
        with autocast_bf16(model.device):
            encoded = model.get_encoder()(input_ids=inputs.input_ids, attention_mask=inputs.attention_mask)
            states: Tensor = model.get_decoder()(  # type: ignore[no-untyped-call]
                input_ids=start_ids,
                encoder_hidden_states=encoded.last_hidden_state,
                encoder_attention_mask=inputs.attention_mask,
                use_cache=False,
            ).last_hidden_state
        return states.reshape(len(texts), -1)

    @cached_property
    def _model_and_tokenizer(self) -> tuple[PreTrainedModel, PreTrainedTokenizerBase]:
        name = self._config.name
        try:
            model = AutoModelForSeq2SeqLM.from_pretrained(name)
            return model.to(select_device()), AutoTokenizer.from_pretrained(name)
        except (OSError, ValueError) as error:
            reason = str(error).partition("\n")[0]
            raise TrainerError(f"can't load {name} as a sequence-to-sequence model: {reason}") from error
