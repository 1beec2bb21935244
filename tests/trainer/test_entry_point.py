"""How the `emowatch-trainer` entry point reports a module that can't be imported."""

import importlib

import pytest

from emowatch_trainer import cli


def test_missing_dependency_suggests_train_extra(monkeypatch):
    monkeypatch.setattr(cli, "app", lambda: importlib.import_module("missing_dependency"))
    with pytest.raises(SystemExit, match=r"missing_dependency.*`train` extra"):
        cli.main()


@pytest.mark.parametrize("module_name", ["emowatch.missing", "emowatch_trainer.missing"])
def test_missing_project_module_is_reraised(monkeypatch, module_name):
    monkeypatch.setattr(cli, "app", lambda: importlib.import_module(module_name))
    with pytest.raises(ModuleNotFoundError, match=module_name):
        cli.main()
