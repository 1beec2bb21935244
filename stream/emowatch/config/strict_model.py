"""The base class of configuration models that are read from YAML files."""

from pydantic import BaseModel, ConfigDict


class StrictConfigModel(BaseModel):
    """An immutable model that rejects unknown keys and accepts numbers for string fields."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True, defer_build=True)
