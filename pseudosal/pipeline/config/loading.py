"""Loading and validating `params.yaml`."""

import difflib
import re
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError
from ruamel.yaml import YAML, YAMLError

from pseudosal.errors import PseudosalError
from pseudosal.pipeline.config.migration import migrate_params
from pseudosal.pipeline.config.params import Group, Params

GroupType = TypeVar("GroupType", bound=Group)


def load_params(path: Path) -> Params:
    """Read and validate the `params.yaml` at `path`. An error lists every invalid key."""
    return _parse_params(path, path.read_bytes())


@lru_cache(maxsize=1)
def _parse_params(path: Path, raw: bytes) -> Params:
    try:
        content = migrate_params(path, raw)
        params = validate_params(Params, YAML(typ="safe", pure=True).load(content) or {}, path)
    except YAMLError as error:
        hint = " (it has a no-break space)" if "\xa0".encode() in raw else ""
        raise PseudosalError(f"{path} is not valid YAML{hint}: {error}") from error
    if "images" not in params.scan.model_fields_set:
        raise PseudosalError(
            f"{path} is empty or cut off: it has no scan.images, the image directory"
        )
    if unquoted := re.search(rb"(?im)^ *(\w*background): +#([0-9a-f]{3}){1,2}\b", content):
        key = unquoted[1].decode()
        raise PseudosalError(f"{path}: put the value of {key} in quotes, as # starts a comment")
    return params


def validate_params(group: type[GroupType], values: Any, origin: object) -> GroupType:
    """Return `values` validated as a `group`. An error message names `origin` as their source."""
    try:
        return group.model_validate(values)
    except ValidationError as error:
        details = "\n".join(f"  {_format_error(detail)}" for detail in error.errors())
        raise PseudosalError(f"{origin} is not valid:\n{details}") from error


def _format_error(detail: Mapping[str, Any]) -> str:
    key = ".".join(map(str, detail["loc"]))
    if detail["type"] == "extra_forbidden":
        valid = _list_keys(Params().model_dump(), "")
        return f"{key}: no such key; did you mean {difflib.get_close_matches(key, valid, 1, 0)[0]}?"
    if detail["type"] == "value_error":
        return (f"{key}: " if key else "") + detail["msg"].removeprefix("Value error, ")
    if detail["type"] == "model_type":
        return f"{key or 'the file'}: should be a group of keys, indented beneath it"
    return f"{key}: {detail['msg']}, not {detail['input']!r}"


def _list_keys(values: dict[str, Any], prefix: str) -> list[str]:
    groups = {key: value for key, value in values.items() if isinstance(value, dict)}
    nested = [
        name for key, value in groups.items() for name in _list_keys(value, f"{prefix}{key}.")
    ]
    return [prefix + key for key in values] + nested
