"""Migrating a `params.yaml` of an older format to the current one.

A value that equals its old default is replaced with the current default. The text is edited in
place instead of reserialized, which preserves the user's values, comments and formatting.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, MappingNode

from pseudosal.errors import PseudosalError
from pseudosal.pipeline.config.params import FORMAT, Group, Params
from pseudosal.pipeline.config.recipes import RECIPES

# For each old format, its defaults that the next format changed or removed.
FORMER_DEFAULTS: dict[int, dict[str, Any]] = {
    1: {
        "embed.size": 336,
        "fuse.route": "criterion",
        "refine.attention_share": 0.4,
        "refine.batch": 8,
        "refine.dropout": 0.5,
        "refine.epochs": 2,
        "refine.learning_rates": [0.004] * 4,
        "refine.least_variety": 0.4,
        "refine.sample": 1000,
        "train.bcnet.beta_squared": 1.0,
        "train.bcnet.dropout": 0.7,
        "train.bcnet.epochs": 2,
        "train.bcnet.learning_rate": 0.005,
        "train.rmmdf.epochs": 1,
        "train.rmmdf.learning_rate": 0.0005,
        "train.rmmdf.size": 128,
        "train.rmmdf.width": 32,
    },
    2: {
        "train.rmmdf.epochs": 4,
        "train.rmmdf.learning_rate": 0.001,
        "train.rmmdf.resnet": "resnet18.a1_in1k",
        "train.rmmdf.size": 160,
        "weed.least_confidence": 0.67,
    },
    3: {"weed.binarise": False},
    4: {"weed.least_confidence": 0.7},
}

Edit = tuple[int, int, str]  # The start offset, the end offset and the replacement text.


def migrate_params(path: Path, content: bytes | None = None) -> bytes:
    """Return `content` (by default read from `path`) converted to the current format."""
    content = path.read_bytes() if content is None else content
    values = YAML(typ="safe", pure=True).load(content)
    version = values.get("format", 1) if isinstance(values, dict) else None
    if not isinstance(version, int) or version == FORMAT:
        return content  # Validation reports any errors in it.
    if version > FORMAT:
        raise PseudosalError(f"{path} was written by a newer version: upgrade pseudosal")
    previous: dict[str, Any] = {"format": version}
    for old_version in range(FORMAT - 1, version - 1, -1):
        previous |= FORMER_DEFAULTS.get(old_version, {})
    fine_tunes = isinstance(values.get("refine"), dict) and values["refine"].get("backbone")
    defaults = Params.model_validate(RECIPES["paper" if fine_tunes else "default"])
    return rewrite_params(content, defaults, previous)


def rewrite_params(content: bytes, target: Params, previous: dict[str, Any]) -> bytes:
    """Return `content` with keys that are missing or equal to `previous` set from `target`."""
    yaml = YAML(typ="safe", pure=True)
    text = content.decode(json.detect_encoding(content)).rstrip("\n") + "\n"
    edits = [*_list_edits(text, yaml.compose(text), yaml.load(text), target, previous)]
    for start, end, new_text in reversed(edits):
        text = text[:start] + new_text + text[end:]
    return text.encode()


def _list_edits(
    text: str, node: Any, values: Any, defaults: Group, previous: dict[str, Any], group: str = ""
) -> Iterator[Edit]:
    if not isinstance(node, MappingNode) or not node.value:
        return
    fields = type(defaults).model_fields
    for key, value in node.value:
        name, default = group + str(key.value), getattr(defaults, str(key.value), None)
        if isinstance(default, Group):
            yield from _list_edits(text, value, values[key.value], default, previous, f"{name}.")
        elif name in previous and key.value not in fields and not node.flow_style:
            start, end = key.start_mark.index, _find_end(key, value)
            yield start, end, "# retired: " + text[start:end].replace("\n", "\n#")
        elif values.get(f"{key.value}_weights"):
            continue  # A backbone with explicit weights counts as set by the user.
        elif name in previous and values[key.value] == previous[name]:
            start = text.index(":", key.end_mark.index) + 1
            yield start, _find_end(key, value), f" {json.dumps(default, ensure_ascii=False)}"
    # A file without `scan.images` is invalid rather than outdated, so that key is never added.
    missing = [key for key in fields if key not in values and key not in ("scan", "images")]
    if missing and not node.flow_style:
        indent, offset = " " * node.value[0][0].start_mark.column, len(text)
        if group:
            offset = text.index("\n", _find_end(*node.value[-1])) + 1
        yield offset, offset, "".join(defaults.render_yaml(key, indent) for key in missing)


def _find_end(key: Any, value: Any) -> int:
    """Return an entry's end offset. YAML's `end_mark` overshoots for blocks and empty values."""
    if value.start_mark.index == value.end_mark.index:
        return key.end_mark.index + 1
    if getattr(value, "flow_style", True):
        return value.end_mark.index
    return (
        _find_end(*value.value[-1])
        if isinstance(value, MappingNode)
        else _find_end(key, value.value[-1])
    )
