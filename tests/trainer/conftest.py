"""Fixtures of the trainer's tests, which are collected only if the `train` extra is installed."""

import importlib.util

import pytest

if not importlib.util.find_spec("torch"):
    collect_ignore_glob = ["*"]


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    from tests.trainer.toy_project import ToyProject

    return ToyProject(tmp_path_factory.mktemp("toy"))


@pytest.fixture(scope="module")
def full_precision():
    """Disables bf16, whose rounding errors exceed the tolerances of numeric comparisons."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("emowatch_trainer.device._supports_bf16", lambda _: False)
        yield
