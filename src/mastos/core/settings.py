"""The base of all settings, and reading them from YAML with errors that name the key."""

import difflib
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from mastos.core.errors import InputError, Problem, bad_input
from mastos.core.files import read_text

M = TypeVar("M", bound=BaseModel)


class Settings(BaseModel):
    """Immutable settings that refuse unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


def read_yaml(path: Path) -> Any:
    """Read YAML 1.2, as DVC does: `no` is text, and a repeated key is an error."""
    try:
        return YAML(typ="safe", pure=True).load(read_text(path))
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        found = f"a fault ({getattr(error, 'problem', None) or error})"
        raise bad_input("valid YAML", found, "Mend that line.", path, [mark.line + 1] if mark else []) from None


def validate(model: type[M], value: Any, file: Path | str | None, prefix: str = "") -> M:
    """Return the value as the model, or raise InputError with each faulty key, whose name starts with `prefix`."""
    try:
        return model.model_validate(value)
    except ValidationError as error:
        raise InputError(*(_explain(model, detail, file, prefix) for detail in error.errors())) from None


def _explain(model: type[BaseModel], detail: Any, file: Path | str | None, prefix: str) -> Problem:
    parts = [f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in detail["loc"]]
    key = (prefix + "".join(parts)).lstrip(".") or "the file"
    if detail["type"] == "extra_forbidden":
        close = difflib.get_close_matches(str(detail["loc"][-1]), _keys(model), n=1)
        remedy = f"Did you mean `{close[0]}`?" if close else "Remove it."
        return Problem("a known key", f"`{key}`", remedy, file)
    if detail["type"] == "missing":
        return Problem(f"`{key}`", "no such key", "Add it.", file)
    found = "nothing" if detail["input"] is None else repr(detail["input"])[:80]
    if detail["type"] == "string_type" and isinstance(detail["input"], int | float):
        return Problem(f"text for `{key}`", f"the number {found}", "Put it in quotes.", file)
    if detail["type"] == "model_type":
        return Problem(f"`key: value` lines in {key}", found, "Write it as in the docs.", file)
    return Problem(f"a valid `{key}`", found, f"{detail['msg'].removeprefix('Value error, ')}.", file)


def _keys(model: type[BaseModel]) -> list[str]:
    schema = model.model_json_schema()
    return [key for part in (schema, *schema.get("$defs", {}).values()) for key in part.get("properties", {})]


def flattened(settings: dict[str, Any]) -> dict[str, Any]:
    """Return nested settings under names such as `model.width`."""
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        inner = flattened(value) if isinstance(value, dict) else None
        flat |= {name: value} if inner is None else {f"{name}.{key}": own for key, own in inner.items()}
    return flat
