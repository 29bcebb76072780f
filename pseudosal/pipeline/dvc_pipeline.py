"""Rendering `dvc.yaml` from the stage registry."""

from collections.abc import Iterator
from textwrap import indent

from pseudosal.pipeline.registry import STAGES, Stage
from pseudosal.plugins import PACKAGE

_HEADER = """\
# `./run STAGE` is `pseudosal STAGE`. A file in `listings/code` lists the code that a stage uses.
stages:
"""


def render_pipeline() -> str:
    """Return the text of `dvc.yaml`, without its version stamp."""
    stages = "\n".join(map(_render_stage, STAGES.values()))
    return f"{_HEADER}{stages}\n{(PACKAGE / 'templates/plots.yaml').read_text()}"


def _render_stage(stage: Stage) -> str:
    body = "".join(f"{line}\n" for line in _render_fields(stage))
    if stage.items:
        items = f"${{{stage.items_param}}}" if stage.items_param else f"[{', '.join(stage.items)}]"
        body = f"foreach: {items}\ndo:\n{indent(body, '  ')}"
    return indent(f"{stage.name}:\n{indent(body, '  ')}", "  ")


def _render_fields(stage: Stage) -> Iterator[str]:
    address = f"{stage.name}@${{item}}" if stage.items else stage.name
    yield f"desc: {stage.summary}"
    yield f"cmd: ./run {address.replace('@', ' ')}"
    dependencies = [
        *(f"stores/{STAGES[name].store}" for name in stage.stores),
        *stage.inputs,
        *(f"listings/{name}.json" for name in (*stage.listings, f"code/{address}")),
    ]
    if stage.name == "scan":  # The user's directories cannot be DVC dependencies.
        yield "always_changed: true"
        dependencies = []
    outputs = [f"stores/{stage.store}"] if stage.store else stage.outputs
    outputs = [f"{path}: {{persist: true}}" if stage.persist else path for path in outputs]
    lists = {
        "params": stage.params,
        "deps": dependencies,
        "outs": outputs,
        "metrics": stage.metrics,
    }
    for key, values in lists.items():
        if values:
            yield from (f"{key}:", *(f"  - {value}" for value in values))
