"""The schema of a recipe, the TOML file that fully specifies a training run, and its loader."""

import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from emowatch_trainer.errors import TrainerError, format_validation_error
from emowatch_trainer.labels import LABEL_SETS, Flag, LabelSet, LabelSetName

Proportion = Annotated[float, Field(ge=0, le=1)]


class SectionConfig(BaseModel, extra="forbid", frozen=True):
    """The base class of a recipe's tables. They are immutable and reject unknown keys."""


class VocabularyConfig(SectionConfig):
    """The `encoder.vocabulary` table: the subset of the pretrained vocabulary to keep."""

    size: Annotated[int, Field(ge=1000)]
    corpora: Annotated[list[str], Field(min_length=1)]
    """The tokens that are most frequent in these corpora are kept."""


class EncoderConfig(SectionConfig):
    """The `encoder` table: the pretrained text encoder, and how it is pruned and pretrained further."""

    name: str = "sentence-transformers/all-MiniLM-L6-v2"
    """A model id on the Hugging Face hub, or a local directory."""
    licence: str = "not stated"
    layers: PositiveInt | None = None
    """Keep only this many layers, starting from the input."""
    feed_forward: PositiveInt | None = None
    """Keep only this many units of each feed-forward layer: those with the largest weights."""
    vocabulary: VocabularyConfig | None = None
    """Lower-case the text and keep only part of the vocabulary. It needs a Unigram tokenizer."""
    dropout: Proportion = 0.0
    sentiment: Proportion = 0.0
    """The fraction of GoEmotions that a pretraining stage uses to make the encoder sentiment-aware."""


class ModelConfig(SectionConfig):
    """The `model` table: the architecture and its dimensions."""

    architecture: Literal["streaming", "context", "dialoguernn", "cosmic", "cisper"] = "streaming"
    max_tokens: Annotated[int, Field(ge=8)] = 64
    """The maximum number of tokens in one turn."""
    width: PositiveInt = 128
    """The dimension of the memory's vectors and of CISPER's prompt encoders."""
    window: Annotated[int, Field(ge=2)] = 8
    """The number of turns that DialogueRNN, COSMIC and CISPER attend to."""
    speakers: Annotated[int, Field(ge=2)] = 2
    """The number of speakers that those three distinguish. Above 2, a `Name:` prefix identifies them."""
    context_tokens: NonNegativeInt = 128
    """The total length of the context model's input; 0 encodes the turn without context."""
    dialogue_state: bool = False
    echo: bool = True
    """Whether the streaming model marks tokens repeated from recent turns. If not, it has no history."""
    flags: Annotated[list[Flag], Field(min_length=1)] = ["wants_human"]
    """The flags that the model predicts if `loss.flags` is positive."""
    dropout: Proportion = 0.1


class PromptConfig(SectionConfig):
    """The `prompt` table: CISPER's prompt."""

    kind: Literal["generated", "random", "fixed"] = "generated"
    """`generated` from the dialogue, `random` (P-tuning: one for all turns), or `fixed` to `template`."""
    template: str = "my emotion is"
    side: Literal["both", "left", "right"] = "both"
    length: PositiveInt = 3
    """The number of pseudo tokens in each of four groups: the speaker's and the listener's, on each side."""
    context: bool = True
    commonsense: bool = True
    layers: PositiveInt = 2
    heads: PositiveInt = 8
    thesaurus: dict[str, list[str]] = {}
    """The words for each listed emotion. They replace its default words."""


class CommonsenseConfig(SectionConfig):
    """The `commonsense` table: the model that gives COSMIC and CISPER their commonsense features."""

    name: str = "google/flan-t5-small"
    """A sequence-to-sequence model, as an id on the Hugging Face hub or a local directory."""
    licence: str = "not stated"
    template: Annotated[str, Field(pattern=r"^([^{}]|\{(text|relation|question)\})*$")] = "{text} {question}"
    """The format string of the model's input. COMET takes `{text} {relation} [GEN]`."""
    turns: Annotated[int, Field(ge=20)] = 3000
    """The number of training turns that the model encodes. A student is trained on those outputs."""
    width: PositiveInt = 64
    """The number of principal components that are kept for each relation."""


class LossConfig(SectionConfig):
    """The `loss` table: the weight of each term of the training objective."""

    alpha: Proportion = 0.7
    """The emotion head's weight; the aspect heads share the rest (Equation 14). At 1 there are none."""
    cross_entropy: NonNegativeFloat = 1.0
    emo_dist: NonNegativeFloat = 0.0
    forecast: NonNegativeFloat = 0.3
    flags: NonNegativeFloat = 0.0
    slots: NonNegativeFloat = 1.0


class TrainingConfig(SectionConfig):
    """The `training` table: the batch size, the learning rate schedule and checkpointing."""

    epochs: PositiveInt = 2
    turns_per_step: PositiveInt = 96
    max_dialogue_turns: PositiveInt | None = None
    """Longer dialogues are split into sequences of at most this many turns."""
    encoder_rate: PositiveFloat = 1e-4
    rate: PositiveFloat = 1e-3
    warmup: Proportion = 0.05
    freeze_words: bool = True
    checkpoint_steps: PositiveInt = 200


class DataConfig(SectionConfig):
    """One entry of the `data` table: a corpus, and how it is sampled and augmented."""

    corpus: str
    passes: NonNegativeFloat = 1.0
    """The mean number of uses of a dialogue per epoch: 0.5 samples half each epoch, 0 disables the entry."""
    calm_passes: NonNegativeFloat | None = None
    """Overrides `passes` for dialogues that contain only neutral and satisfied turns."""
    replace: Literal["no", "same_label", "anywhere"] = "no"
    """Use only the labelled turns, each as a replacement for a turn of another dialogue."""
    label: str | None = None
    tags: dict[str, str] = {}
    """`label` and `tags` select only the dialogues that have a matching turn."""
    harmless: bool = False
    """Label unlabelled user turns `not_abusive`, which holds for scripted and crowd-written corpora."""
    as_agent: bool = False
    """Use the selected user turns as system turns. An `abusive` one then has the flag `agent_abuse`."""
    merge: Proportion = 0.0
    """The fraction of dialogues in which consecutive turns of one speaker are joined into one turn."""
    noise: Proportion = 0.0
    """The fraction of user turns that get noise: capitals, masked letters, typos or neutral sentences."""


class DistilConfig(SectionConfig):
    """The `distil` table: knowledge distillation from finished runs."""

    teachers: list[str] = []
    """The names of finished runs. Their mean prediction is an additional target on `corpora`."""
    corpora: list[str] = []
    weight: Proportion = 0.5
    """The teachers' fraction of the emotion loss on a labelled turn."""
    features: NonNegativeFloat = 0.0
    """The weight of the squared error against the first teacher's turn vectors. Widths must be equal."""


class Recipe(SectionConfig):
    """The complete specification of a training run."""

    name: Annotated[str, Field(pattern=r"^\w[\w.-]*$")]
    seed: int = 1
    label_set: LabelSetName = "emowoz"
    languages: list[str] = ["en"]
    """ISO 639-1 codes. The monitor flags a turn in any other language instead of classifying it."""
    start: str | None = None
    """A finished run of the same shape that provides the initial weights. Differing heads are not copied."""
    encoder: EncoderConfig = EncoderConfig()
    model: ModelConfig = ModelConfig()
    prompt: PromptConfig = PromptConfig()
    commonsense: CommonsenseConfig = CommonsenseConfig()
    loss: LossConfig = LossConfig()
    training: TrainingConfig = TrainingConfig()
    data: Annotated[dict[str, DataConfig], Field(min_length=1)]
    dev: Annotated[list[str], Field(min_length=1)] = ["emowoz/dev"]
    """The validation corpora. Calibration uses all of them; progress is reported on the first."""
    distil: DistilConfig = DistilConfig()

    @property
    def labels(self) -> LabelSet:
        """The label set that `label_set` names."""
        return LABEL_SETS[self.label_set]

    @property
    def uses_sentence_vectors(self) -> bool:
        """Whether the model takes frozen sentence vectors as input."""
        if self.model.architecture == "cisper":
            return self.prompt.kind == "generated"
        return self.model.architecture in ("dialoguernn", "cosmic")

    @property
    def uses_commonsense(self) -> bool:
        """Whether the model takes commonsense features as input."""
        if self.model.architecture == "cisper":
            return self.uses_sentence_vectors and self.prompt.commonsense
        return self.model.architecture == "cosmic"

    @model_validator(mode="after")
    def _validate_prompt(self) -> Self:
        if unknown := self.prompt.thesaurus.keys() - self.labels.names:
            raise ValueError(f"prompt.thesaurus names {min(unknown)}, which {self.label_set} doesn't have")
        if self.model.architecture == "cisper" and self.uses_sentence_vectors:
            if not (self.prompt.context or self.prompt.commonsense):
                raise ValueError('a prompt with neither context nor commonsense is prompt.kind = "random"')
            if self.model.width % self.prompt.heads:
                raise ValueError(
                    f"model.width ({self.model.width}) must be a multiple of "
                    f"prompt.heads ({self.prompt.heads})"
                )
        return self


def load_recipe(path: Path, overrides: Sequence[str] = (), base: dict[str, Any] | None = None) -> Recipe:
    """Return the recipe in the TOML file `path`.

    The file overrides the fields in `base`. `overrides` are TOML lines, such as `training.epochs=1`, that
    override the file.

    Raises:
        TrainerError: The file is unreadable or extends itself, or the merged fields are invalid.
    """
    try:
        fields = _merge_fields(base or {}, _read_fields(path))
        for override in overrides:
            fields = _merge_fields(fields, tomllib.loads(override))
        return Recipe.model_validate(fields)
    except ValidationError as error:
        raise TrainerError(f"{path}: {format_validation_error(error)}") from error
    except (OSError, ValueError) as error:
        raise TrainerError(f"{' '.join([str(path), *overrides])}: {error}") from error
    except RecursionError as error:
        raise TrainerError(f"{path} extends itself") from error


def _read_fields(path: Path) -> dict[str, Any]:
    fields = {"name": path.stem} | tomllib.loads(path.read_text(encoding="utf-8-sig"))
    if "extends" in fields:
        return _merge_fields(_read_fields(path.parent / fields.pop("extends")), fields)
    return fields


def _merge_fields(base: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    if "licence" in base and overrides.get("name", base.get("name")) != base.get("name"):
        # The licence applies to the weights that the overridden `name` refers to.
        base = {key: value for key, value in base.items() if key != "licence"}
    return base | {
        key: _merge_fields(base[key], value)
        if isinstance(value, dict) and isinstance(base.get(key), dict)
        else value
        for key, value in overrides.items()
    }
