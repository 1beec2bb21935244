"""The sources that a recipe's lineage lists, and the terms of use that follow from them."""

from pathlib import Path

import pytest

from emowatch.model.manifest import DataSource, Manifest, get_default_model_directory
from emowatch_trainer import lineage
from emowatch_trainer.corpora import catalogue, schema
from emowatch_trainer.errors import TrainerError
from emowatch_trainer.export.licences import describe_licence
from emowatch_trainer.recipe import load_recipe
from emowatch_trainer.runs import RECIPE_FILE
from tests.trainer.annotated_turns import make_sampled_turn

RECIPES_DIRECTORY = Path(__file__).parents[2] / "trainer/recipes"
COMMERCIAL_TERMS = "Every source's licence allows commercial use"


@pytest.fixture
def record_run(tmp_path):
    """A function that writes a run's recipe and lineage, without training, and returns the latter."""

    def write_run_metadata(recipe_file, *overrides):
        recipe = load_recipe(RECIPES_DIRECTORY / recipe_file, overrides)
        run_directory = tmp_path / recipe.name
        run_directory.mkdir()
        (run_directory / RECIPE_FILE).write_text(recipe.model_dump_json())
        lineage.build_recipe_lineage(recipe, tmp_path, tmp_path).write(run_directory / lineage.LINEAGE_FILE)
        return lineage.read_run_lineage(run_directory)

    return write_run_metadata


@pytest.mark.parametrize(
    "recipe_files", [("base.toml", "default.toml"), ("large/teacher.toml", "large/student.toml")]
)
def test_default_recipes_have_only_sources_that_allow_commercial_use(record_run, recipe_files):
    first_stage, last_stage = map(record_run, recipe_files)
    assert describe_licence(first_stage.sources).startswith(COMMERCIAL_TERMS)
    assert describe_licence(last_stage.sources).startswith(COMMERCIAL_TERMS)
    assert {*first_stage.sources} <= {*last_stage.sources}
    assert catalogue.get_source("emowoz/train") not in last_stage.sources


def test_shipped_model_allows_commercial_use():
    manifest = Manifest.load(get_default_model_directory())
    assert manifest.licence == describe_licence(manifest.data)
    assert manifest.licence.startswith(COMMERCIAL_TERMS)


def test_emowoz_model_is_non_commercial(record_run):
    record_run("emowoz/teacher.toml")
    record_run("emowoz/specialist.toml")
    terms = describe_licence(record_run("emowoz/student.toml").sources)
    assert terms.startswith("Non-commercial use only: EmoWOZ")


@pytest.mark.parametrize(
    ("override", "expected_terms"),
    [
        ('dev=["emowoz/dev"]', "Non-commercial"),
        ('data.extra.corpus="emowoz/train"', "Non-commercial"),
        ('start="specialist"', "Non-commercial"),
        ('distil.teachers=["specialist"]', "Non-commercial"),
        ('encoder.name="{runs}/specialist/encoder"', "Non-commercial"),
        ('encoder.vocabulary.corpora=["emowoz/train"]', "Non-commercial"),
        ('data.extra.corpus="unlabelled/voted"', "Non-commercial"),
        ('data.extra.corpus="uss/redial"', "Not cleared"),
        ('data.extra.corpus="unlabelled/other"', "Not cleared"),
        ('data.extra.corpus="{runs}/convabuse/mine.jsonl"', "Not cleared"),
        ('encoder.name="somebody/else"', "Not cleared"),
    ],
)
def test_restricted_or_unknown_source_is_reported_for_each_recipe_key(
    record_run, tmp_path, override, expected_terms
):
    record_run("base.toml")
    voter_lineage = record_run("emowoz/specialist.toml")
    dialogues = [[make_sampled_turn("c", "fearful")]]
    lineage.write_derived_corpus(catalogue.get_path("unlabelled/voted", tmp_path), dialogues, voter_lineage)
    schema.write_corpus(tmp_path / "convabuse/mine.jsonl", dialogues)
    sources = record_run("default.toml", override.format(runs=tmp_path.as_posix())).sources
    assert describe_licence(sources).startswith(expected_terms)


def test_translations_credit_their_original_corpora(tmp_path):
    sources = lineage.get_corpus_lineage("written/translations", tmp_path).sources
    assert [source.name for source in sources] == [
        "emowatch's written dialogues",
        "ABCD",
        "BANKING77",
        "Consumer Complaint Database",
        "DynaSent",
        "ConvAbuse",
    ]


def test_earlier_run_without_lineage_file_raises(record_run, tmp_path):
    record_run("base.toml")
    (tmp_path / "base" / lineage.LINEAGE_FILE).unlink()
    with pytest.raises(TrainerError, match=r"base.lineage\.json is missing"):
        record_run("default.toml")


@pytest.mark.parametrize(
    "licence", ["cc-by-nc-sa-4.0", "noncommercial", "research only", "MIT, but ask first", ""]
)
def test_licence_outside_the_allowlist_does_not_allow_commercial_use(licence):
    terms = describe_licence([DataSource("ours", "", "own"), DataSource("theirs", "", licence)])
    assert terms.startswith(("Non-commercial", "Not cleared"))
