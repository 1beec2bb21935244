"""Records the sources of a model, including those of its parents and teachers.

Run directories, model directories and derived corpora each store their lineage.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

from pydantic import BaseModel, ValidationError

from emowatch.model.manifest import DataSource
from emowatch_trainer.corpora import catalogue, schema, synthetic
from emowatch_trainer.corpora.conversation_ids import compute_digest, get_conversation_id
from emowatch_trainer.errors import TrainerError, format_validation_error

if TYPE_CHECKING:
    from emowatch_trainer.recipe import Recipe

LINEAGE_FILE = "lineage.json"


class Lineage(BaseModel, frozen=True):
    """The data and the pretrained weights from which a model or a corpus was made."""

    format: Literal[1] = 1
    sources: list[DataSource] = []
    conversations: list[str] = []
    """Digests of the conversation ids in user-supplied training files. Evaluation excludes them."""

    @classmethod
    def merge(cls, lineages: Iterable["Lineage"]) -> Self:
        """Return the union of `lineages`, with the sources in order of first occurrence."""
        lineages = list(lineages)
        return cls(
            sources=list(dict.fromkeys(source for lineage in lineages for source in lineage.sources)),
            conversations=sorted({digest for lineage in lineages for digest in lineage.conversations}),
        )

    @classmethod
    def read(cls, path: Path) -> Self:
        """Return the lineage in the file `path`. Raises `TrainerError` if it is missing or invalid."""
        try:
            return cls.model_validate_json(path.read_bytes())
        except FileNotFoundError:
            raise TrainerError(f"{path} is missing, so the model's sources are unknown") from None
        except ValidationError as error:
            raise TrainerError(
                f"{path} is corrupt, or from a later release: {format_validation_error(error)}"
            ) from error

    def write(self, path: Path) -> None:
        """Write this lineage to `path` as JSON."""
        path.write_text(self.model_dump_json(indent=2) + "\n", encoding="utf-8")


def get_trained_conversations(*model_paths: Path) -> set[str]:
    """Return the digests of the conversations that any run or model in `model_paths` was trained on.

    A path without a lineage, such as a file of events, adds none.
    """
    paths = (model_path / LINEAGE_FILE for model_path in model_paths)
    return {digest for path in paths if path.is_file() for digest in Lineage.read(path).conversations}


def read_run_lineage(run_directory: Path) -> Lineage:
    """Return the lineage that training recorded in `run_directory`.

    It is never rebuilt from the recipe, because the run's files and teachers can have changed.

    Raises:
        TrainerError: The lineage file is missing or invalid.
    """
    return Lineage.read(run_directory / LINEAGE_FILE)


def build_recipe_lineage(recipe: "Recipe", corpora_directory: Path, runs_directory: Path) -> Lineage:
    """Return the lineage of a run of `recipe`: its data, dev sets, vocabulary, initial weights and teachers.

    Named corpora are read from `corpora_directory`.

    Raises:
        TrainerError: A run in `runs_directory` that `recipe` depends on has no valid lineage.
    """
    from emowatch_trainer.runs import RECIPE_FILE

    training_corpora = [data.corpus for data in recipe.data.values() if data.passes]
    if recipe.encoder.sentiment:
        training_corpora.append(catalogue.SENTIMENT_CORPUS)
    lineages = [get_corpus_lineage(name, corpora_directory) for name in training_corpora]

    # No label of these corpora is trained on, so their conversations can still be used for evaluation.
    other_corpora = [*recipe.dev, *(recipe.encoder.vocabulary.corpora if recipe.encoder.vocabulary else ())]
    sources = [
        source for name in other_corpora for source in get_corpus_lineage(name, corpora_directory).sources
    ]
    if recipe.uses_commonsense:
        sources.append(
            DataSource(recipe.commonsense.name, "the commonsense source", recipe.commonsense.licence)
        )
    parent_runs = [runs_directory / name for name in (recipe.start, *recipe.distil.teachers) if name]
    encoder_run = Path(recipe.encoder.name).parent
    if encoder_run.name and (encoder_run / RECIPE_FILE).is_file():
        parent_runs.append(encoder_run)
    else:
        sources.append(DataSource(recipe.encoder.name, "the starting weights", recipe.encoder.licence))
    return Lineage.merge([*lineages, Lineage(sources=sources), *map(read_run_lineage, parent_runs)])


def get_corpus_lineage(corpus_name: str, corpora_directory: Path) -> Lineage:
    """Return the lineage of `corpus_name`, including the models or corpora from which it was derived.

    A named corpus is read from `corpora_directory`.
    """
    if (lineage_path := _get_lineage_path(catalogue.get_path(corpus_name, corpora_directory))).is_file():
        return Lineage.read(lineage_path)
    originals = synthetic.ORIGINAL_CORPORA.get(corpus_name, ())
    dialogues = (
        catalogue.load_corpus(corpus_name, corpora_directory) if catalogue.is_file(corpus_name) else []
    )
    return Lineage(
        sources=[catalogue.get_source(name) for name in (corpus_name, *originals)],
        conversations=sorted({compute_digest(get_conversation_id(dialogue)) for dialogue in dialogues}),
    )


def write_derived_corpus(path: Path, dialogues: Iterable[schema.Dialogue], lineage: Lineage) -> None:
    """Write `dialogues` to `path`, and their `lineage` to a file in the same directory."""
    schema.write_corpus(path, dialogues)
    lineage.write(_get_lineage_path(path))


def _get_lineage_path(corpus_path: Path) -> Path:
    return corpus_path.with_name(f"{corpus_path.name}.{LINEAGE_FILE}")
