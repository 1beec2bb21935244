"""Loads a YAML configuration file, validates it against a model, and reports each error with its line."""

from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Generic, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from emowatch.config.validation_messages import format_validation_message

Model = TypeVar("Model", bound=BaseModel)
KeyPath = Sequence[str | int]


class YamlError(Exception):
    """A YAML file is invalid. The message has a line `FILE:LINE: description` for each error."""


class YamlFile(Generic[Model]):
    """A validated YAML file. `content` holds the parsed model."""

    def __init__(self, path: Path, model: type[Model], error_type: type[YamlError] = YamlError) -> None:
        """Parse the file at `path` as a `model`. Raises `error_type` if it is unreadable or invalid."""
        self._path = path
        self._error_type = error_type
        try:
            self._document = YAML().load(path.read_bytes())
        except OSError as error:
            raise error_type(f"{path}: {error.strerror}") from None
        except MarkedYAMLError as error:
            line_number = (error.problem_mark or error.context_mark).line + 1
            raise error_type(f"{path}:{line_number}: not valid YAML: {error.problem}") from None
        except (YAMLError, ValueError, RecursionError) as error:
            raise error_type(f"{path}: not valid YAML: {str(error).splitlines()[0]}") from None
        if not isinstance(self._document, dict):
            raise self.create_error((), f"should start with `{next(iter(model.model_fields))}:`")
        try:
            self.content = model.model_validate(self._document)
        except ValidationError as error:
            line_errors = [
                self.create_error(details["loc"], _describe_error(details, model))
                for details in error.errors()
            ]
            raise error_type("\n".join(map(str, line_errors))) from None

    def create_error(self, key_path: KeyPath, message: str) -> YamlError:
        """Return an error with `message`, at the line of the deepest node of `key_path` in the file."""
        node: Any = self._document
        line_index = 0
        for key in key_path:
            try:
                line_index = (node.lc.key(key) if isinstance(key, str) else node.lc.item(key))[0]
                node = node[key]
            except (AttributeError, KeyError, IndexError, TypeError):
                break
        return self._error_type(f"{self._path}:{line_index + 1}: {message}")


def _describe_error(details: ErrorDetails, model: type[BaseModel]) -> str:
    keys = [key for key in details["loc"] if isinstance(key, str)] or ["the file"]
    key = keys[-1]
    match details["type"]:
        case "missing":
            return f"{key} is missing"
        case "extra_forbidden":
            return f"{key} is not known here: {_suggest_correction(model, keys)}"
        case "model_type" | "dict_type":
            return f"{key}: should have fields, each as `name: value`"
        case _:
            return f"{key}: {format_validation_message(details)}"


def _suggest_correction(model: type[BaseModel], keys: list[str]) -> str:
    """Return a hint for the unknown key at the path `keys`: its correct level, or a similar key."""
    *parent_keys, key = keys
    for parent_key in parent_keys:
        nested_model = _get_nested_models(model).get(parent_key)
        if (
            nested_model
            and parent_key == parent_keys[-1]
            and key in model.model_fields
            and key not in nested_model.model_fields
        ):
            return f"it belongs beside {parent_key}, not under it"
        model = nested_model or model
    for field_name, nested_model in _get_nested_models(model).items():
        if key in nested_model.model_fields:
            return f"it belongs under {field_name}"
    similar_keys = get_close_matches(key, model.model_fields, n=1)
    return f"did you mean {similar_keys[0]}?" if similar_keys else f"use {', '.join(model.model_fields)}"


def _get_nested_models(model: type[BaseModel]) -> dict[str, type[BaseModel]]:
    return {
        field_name: nested_model
        for field_name, field in model.model_fields.items()
        for nested_model in _iter_model_types(field.annotation)
    }


def _iter_model_types(annotation: Any) -> Iterator[type[BaseModel]]:
    if type_arguments := get_args(annotation):
        for type_argument in type_arguments:
            yield from _iter_model_types(type_argument)
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
