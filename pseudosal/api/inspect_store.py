"""`pseudosal inspect`: describe the contents of a store."""

import json
from pathlib import Path

import numpy as np

from pseudosal.errors import PseudosalError
from pseudosal.evaluation.traces import LabelStores
from pseudosal.pipeline.workspace import Workspace
from pseudosal.storage.files import measure_directory
from pseudosal.storage.images.writing import require_replaceable, write_png
from pseudosal.storage.schema import STORES
from pseudosal.storage.store import Store


def inspect_store(path: Path, image: str | None, png: Path | None) -> str:
    """Describe a store's arrays and parameters, or its values for one image.

    Parameters
    ----------
    path : Path
        The store's directory.
    image : str or None
        The id of the image to describe. None describes the entire store.
    png : Path or None
        Where to draw the maps of `image` at each step.

    Returns
    -------
    str
        The description.
    """
    store = Store.open(path)
    attributes = store.attributes
    arrays = {name: array for name, array in STORES[attributes["kind"]].items() if name in store}
    lines = [f"{path}: format {attributes['format']}, made by {attributes['stage']}", ""]
    if image is None:
        for name, array in arrays.items():
            shape = ", ".join(
                f"{d}: {size}" for d, size in zip(array.dimensions, store[name].shape, strict=True)
            )
            size = measure_directory(path / name) / 1e6
            lines += [
                f"{name:<15}{array.dtype} ({shape}), {size:.2f} MB",
                f"{'':<15}{array.meaning}",
            ]
        lines += ["", "Parameters"]
        lines += [
            f"  {key}: {json.dumps(value)}" for key, value in attributes["parameters"].items()
        ]
        return "\n".join(lines)
    row = store.find_row(image)
    for name, array in arrays.items():
        if array.dimensions[0] == "image":
            values = np.asarray(store.read(name, row))
            text = f"{values.shape}, mean {values.mean(dtype=float):.1f}" if array.bulky else values
            lines.append(f"{name:<15}{text}")
    if png:
        _draw_trace(path, image, png)
        lines += ["", f"Drawn in {png}"]
    return "\n".join(lines)


def _draw_trace(store: Path, image: str, png: Path) -> None:
    require_replaceable(png)
    roots = [parent for parent in store.resolve().parents if (parent / "params.yaml").exists()]
    if not roots:
        raise PseudosalError(f"{store} is not in a workspace, whose other stores --png needs")
    stores = LabelStores.from_workspace(Workspace(roots[0]))
    row = stores.images.find_row(image)
    [trace] = stores.read_traces(np.array([row]))
    write_png(png, trace.draw_sheet(stores.images.read("pixels", row), 240))
