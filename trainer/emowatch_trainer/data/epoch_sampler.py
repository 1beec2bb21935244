"""Samples each epoch's sequences from a recipe's corpora, with augmentation by replacement (§4.1)."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from random import Random

from emowatch.model.tokenization import TokenChunker
from emowatch_trainer.corpora import catalogue
from emowatch_trainer.corpora.schema import CorpusTurn
from emowatch_trainer.data.examples import Example, TrainingSequence, tokenize_corpus, tokenize_text
from emowatch_trainer.data.merging import merge_consecutive_turns
from emowatch_trainer.data.text_noise import add_text_noise
from emowatch_trainer.errors import TrainerError
from emowatch_trainer.labels import get_allowed_emotions
from emowatch_trainer.recipe import DataConfig, Recipe

_CALM_LABELS = (None, "neutral", "satisfied")
# One corpus has empty system turns. The others get some too, so that an empty turn identifies no corpus.
_EMPTY_SYSTEM_TURN_FRACTION = 0.01
# Replacement labels are independent of the context. Keep only this fraction of the positions that follow
# a `dissatisfied` turn, or the model would learn to ignore that context.
_AFTER_COMPLAINT_FRACTION = 0.25


class EpochSampler:
    """Holds the tokenized corpora of a recipe, and samples each epoch from them."""

    def __init__(self, recipe: Recipe, corpora_directory: Path, chunker: TokenChunker) -> None:
        """Load the corpora of `recipe` from `corpora_directory`, and tokenize them with `chunker`.

        Raises:
            TrainerError: A corpus is for evaluation only, or has no turn that its entry selects.
        """
        self._recipe = recipe
        self._chunker = chunker
        self._entries = [data for data in recipe.data.values() if data.passes]
        if forbidden := [data.corpus for data in self._entries if catalogue.is_evaluation_only(data.corpus)]:
            raise TrainerError(f"{forbidden[0]} is for evaluation only, but the recipe's data includes it")
        self.corpora = {
            corpus: tokenize_corpus(catalogue.load_corpus(corpus, corpora_directory), chunker)
            for corpus in dict.fromkeys(data.corpus for data in self._entries)
        }
        for data in self._entries:
            examples = [example for dialogue in self.corpora[data.corpus] for example in dialogue]
            for example in examples:
                if data.harmless and example.turn.speaker == "user" and example.turn.label is None:
                    example.turn = example.turn.model_copy(update={"label": "not_abusive"})
            is_selective = data.label or data.tags or data.replace != "no"
            if is_selective and not any(_is_selected(example.turn, data) for example in examples):
                raise TrainerError(
                    f"{data.corpus} has no labelled turn with label={data.label}, tags={data.tags}"
                )
        turns = [
            example.turn for corpus in self.corpora.values() for dialogue in corpus for example in dialogue
        ]
        self.slots = sorted({slot for turn in turns for slot in turn.gold_state or ()})
        # Text noise uses only turns that are known to have no flag. Short ones, like "no", need context.
        self._neutral_sentences = [
            turn.text
            for turn in turns
            if turn.label == "neutral" and not turn.rating and turn.gold_flags == [] and len(turn.text) > 30
        ]

    def sample_epoch(self, epoch_index: int) -> list[TrainingSequence]:
        """Return the shuffled sequences for `epoch_index`. They depend only on that and the recipe.

        Raises:
            TrainerError: The data has no dialogue, or no position for a replacement.
        """
        random = Random(f"{self._recipe.seed}/{epoch_index}")
        sequences: list[TrainingSequence] = []
        replacements: list[tuple[DataConfig, Example]] = []
        for data in self._entries:
            for dialogue in self._sample_dialogues(data, random):
                if data.replace == "no":
                    sequences += self._build_sequences(dialogue, data, random)
                else:
                    replacements += [
                        (data, self._augment_example(example, data, random))
                        for example in dialogue
                        if _is_selected(example.turn, data)
                    ]
        if not sequences:
            raise TrainerError(f"the data of recipe {self._recipe.name} has no dialogue to train on")
        _assign_replacements(replacements, sequences, random)
        random.shuffle(sequences)
        return sequences

    def _sample_dialogues(self, data: DataConfig, random: Random) -> list[list[Example]]:
        sampled = []
        for dialogue in self.corpora[data.corpus]:
            turns = [example.turn for example in dialogue]
            if (data.label or data.tags) and not any(_is_selected(turn, data) for turn in turns):
                continue
            is_calm = data.calm_passes is not None and all(turn.label in _CALM_LABELS for turn in turns)
            passes = (data.calm_passes or 0) if is_calm else data.passes
            sampled += [dialogue] * int(passes + random.random())
        return sampled

    def _build_sequences(
        self, dialogue: list[Example], data: DataConfig, random: Random
    ) -> list[TrainingSequence]:
        examples = [self._augment_example(example, data, random) for example in dialogue]
        if data.merge and random.random() < data.merge:
            examples = merge_consecutive_turns(examples, self._recipe.model.max_tokens)
        max_turns = self._recipe.training.max_dialogue_turns or len(examples)
        return [
            TrainingSequence(examples[start : start + max_turns], [])
            for start in range(0, len(examples), max_turns)
        ]

    def _augment_example(self, example: Example, data: DataConfig, random: Random) -> Example:
        if example.turn.speaker == "system":
            if random.random() < _EMPTY_SYSTEM_TURN_FRACTION and not example.turn.gold_flags:
                return replace(example, ids=tokenize_text("", self._chunker), teacher_features=None)
            return example
        if random.random() < data.noise:
            text = add_text_noise(example.turn.text, self._neutral_sentences, random)
            example = replace(example, ids=tokenize_text(text, self._chunker), teacher_features=None)
        if data.as_agent:
            flags = ["agent_abuse"] if example.turn.label == "abusive" else []
            fields = {"speaker": "system", "label": None, "rating": None, "gold_flags": flags}
            return Example(example.turn.model_copy(update=fields), example.ids)
        return example


def _is_selected(turn: CorpusTurn, data: DataConfig) -> bool:
    """Return whether `turn` has a label or known flags, and matches the `label` and `tags` of `data`."""
    is_labelled = turn.label is not None or turn.gold_flags is not None
    return is_labelled and data.label in (None, turn.label) and data.tags.items() <= turn.tags.items()


def _assign_replacements(
    replacements: list[tuple[DataConfig, Example]], sequences: list[TrainingSequence], random: Random
) -> None:
    """Add each of `replacements` to one of `sequences`, at the index of a turn of the same speaker."""
    positions = defaultdict(list)
    for sequence in sequences:
        follows_complaint = False
        for index, example in enumerate(sequence.examples):
            turn = example.turn
            follows_complaint |= turn.label == "dissatisfied"
            position = sequence, index, follows_complaint
            positions[turn.speaker, turn.label].append(position)
            if not follows_complaint or random.random() < _AFTER_COMPLAINT_FRACTION:
                positions[turn.speaker, "anywhere"].append(position)
    for data, replacement in replacements:
        turn = replacement.turn
        choices = positions[turn.speaker, turn.label if data.replace == "same_label" else "anywhere"]
        if not choices:
            raise TrainerError(
                f"no dialogue has a {turn.speaker} turn that a {turn.label} turn of {data.corpus} can replace"
            )
        sequence, index, follows_complaint = random.choice(choices)
        # After a complaint, an unrated "no" may be a complaint too.
        if (
            follows_complaint
            and turn.rating is None
            and turn.label
            and "neutral" in get_allowed_emotions(turn.label)
        ):
            label = "|".join(sorted(get_allowed_emotions(turn.label) | {"dissatisfied"}))
            replacement = replace(replacement, turn=turn.model_copy(update={"label": label}))
        sequence.replacements.append((index, replacement))
