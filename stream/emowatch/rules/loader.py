"""Loads rules from YAML. Errors give their line number, and a failed reload keeps the previous rules."""

import logging
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from emowatch.config.yaml_file import YamlError, YamlFile
from emowatch.model.manifest import Manifest
from emowatch.rules.definitions import Rule, Rules

BUILTIN_RULES_PATH = Path(__file__).with_name("builtin.yaml")

log = logging.getLogger(__name__)


class RulesError(YamlError):
    """A rules file is unreadable, invalid, or incompatible with the model."""


class _RulesFile(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)

    rules: list[Rule] = Field(default_factory=list)
    builtin: Any = True


class RuleSet:
    """A snapshot of a file's rules, with the built-in rules that the file enables."""

    def __init__(self, path: Path | None = None) -> None:
        """Load the file at `path`, or only the built-in rules if it is None. Raises `RulesError`."""
        self._file = YamlFile(path, _RulesFile, RulesError) if path else None
        self._custom_rules = self._file.content.rules if self._file else []
        self._builtin_rules = _select_builtin_rules(self._file) if self._file else _load_builtin_rules()

    def validate_against_model(self, manifest: Manifest) -> None:
        """Raise `RulesError` if one of the file's rules needs an output that `manifest` does not list."""
        for index, rule in enumerate(self._custom_rules):
            if self._file and (unsupported := rule.when.find_unsupported_field(manifest)):
                field_name, reason = unsupported
                raise self._file.create_error(("rules", index, "when", field_name), f"{field_name}: {reason}")

    def select_rules(self, manifest: Manifest) -> Rules:
        """Return the rules to evaluate with the model of `manifest`.

        Built-in rules that the model does not support are omitted, so that any model runs unconfigured.
        """
        supported_rules = []
        for rule in self._builtin_rules:
            if unsupported := rule.when.find_unsupported_field(manifest):
                log.warning("The built-in rule %s is disabled: %s", rule.name, unsupported[1])
            else:
                supported_rules.append(rule)
        return [*supported_rules, *self._custom_rules]


class ReloadingRuleSet:
    """The active rules of a running monitor, which are updated when their file or the model changes."""

    def __init__(self, path: Path | None) -> None:
        """Load the file at `path`, or only the built-in rules if it is None. Raises `RulesError`."""
        self._path = path
        self._file_signature = self._read_file_signature()
        self._rule_set = RuleSet(path)
        self._active: tuple[str, Rules] | None = None
        """The model id and the rules selected for it."""
        self.last_error: str | None = None
        """The reason why the file's current content is not fully active, if it is not."""
        self.error_count = 0

    def get_rules(self, manifest: Manifest) -> Rules:
        """Return the rules for the model of `manifest`, after reloading the file if it has changed.

        Raises:
            RulesError: The rules are incompatible with the first model. Later errors are only logged.
        """
        if self._active is None:
            self._rule_set.validate_against_model(manifest)
        elif self._active[0] != manifest.id:
            try:
                self._rule_set.validate_against_model(manifest)
                self.last_error = None
            except RulesError as error:
                self._report_error(error, "That rule cannot fire with the new model")
            self._file_signature = None  # A file that was rejected may be valid for this model.
        is_reloaded = self._reload_if_modified(manifest)
        if is_reloaded or self._active is None or self._active[0] != manifest.id:
            self._active = manifest.id, self._rule_set.select_rules(manifest)
        return self._active[1]

    def _reload_if_modified(self, manifest: Manifest) -> bool:
        file_signature = self._read_file_signature()
        if self._path is None or file_signature == self._file_signature:
            return False
        self._file_signature = file_signature
        try:
            rule_set = RuleSet(self._path)
            rule_set.validate_against_model(manifest)
        except RulesError as error:
            self._report_error(error, "The previous rules remain active")
            return False
        log.info("Reloaded the rules from %s", self._path)
        self._rule_set, self.last_error = rule_set, None
        return True

    def _report_error(self, error: RulesError, consequence: str) -> None:
        self.last_error = str(error)
        self.error_count += 1
        log.error("%s. %s", error, consequence)

    def _read_file_signature(self) -> tuple[int, ...] | None:
        if self._path is None:
            return None
        try:
            stat = self._path.stat()
        except OSError:
            return ()
        return stat.st_ino, stat.st_mtime_ns, stat.st_size


@cache
def _load_builtin_rules() -> list[Rule]:
    return YamlFile(BUILTIN_RULES_PATH, _RulesFile, RulesError).content.rules


def _select_builtin_rules(file: YamlFile[_RulesFile]) -> list[Rule]:
    """Return the built-in rules that `file` enables and does not override.

    Raises `RulesError` if `file` repeats a rule name or has an invalid `builtin` value.
    """
    custom_names = [rule.name for rule in file.content.rules]
    for index, name in enumerate(custom_names):
        if name in custom_names[:index]:
            raise file.create_error(("rules", index, "name"), f"there is already a rule named {name}")
    builtin_names = [rule.name for rule in _load_builtin_rules()]
    enabled_names = file.content.builtin
    if isinstance(enabled_names, bool):
        enabled_names = builtin_names if enabled_names else []
    if not isinstance(enabled_names, list) or not all(name in builtin_names for name in enabled_names):
        message = f"builtin: should be true, false, or a list from {', '.join(builtin_names)}"
        raise file.create_error(("builtin",), message)
    return [
        rule for rule in _load_builtin_rules() if rule.name in enabled_names and rule.name not in custom_names
    ]
