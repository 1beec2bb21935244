"""The terms that a model gets from the licences of the public corpora."""

import pytest

from emowatch.model.manifest import DataSource
from emowatch_trainer.corpora import catalogue, registry
from emowatch_trainer.export.licences import describe_licence

COMMERCIAL = "Every source's licence allows commercial use"


@pytest.mark.parametrize(
    "name", [*registry.SUPPORT_CORPORA, *registry.ABUSE_CORPORA, *registry.MULTILINGUAL_CORPORA, "multiwoz"]
)
def test_each_training_corpus_of_the_default_model_allows_commercial_use(name):
    assert describe_licence([catalogue.get_source(f"{name}/train")]).startswith(COMMERCIAL)
    assert not catalogue.is_evaluation_only(f"{name}/train")


def test_odbl_is_stated_with_its_notice_condition():
    assert "HINT3 is ODbL 1.0, which asks for a notice" in describe_licence(
        [catalogue.get_source("hint3/train")]
    )


def test_no_derivatives_is_accepted_only_for_an_evaluation_only_corpus():
    terms = describe_licence([catalogue.get_source("maia/en")])
    assert terms.startswith(COMMERCIAL)
    assert "MAIA is CC BY-ND 4.0, and was used only to calibrate" in terms
    assert describe_licence([DataSource("theirs", "", "CC BY-ND 4.0")]).startswith("Not cleared")


@pytest.mark.parametrize("part", ["maia/pt", "uss/redial", "data/maia/en.jsonl.gz"])
def test_maia_and_uss_are_evaluation_only_by_name_or_path(part):
    assert catalogue.is_evaluation_only(part)
