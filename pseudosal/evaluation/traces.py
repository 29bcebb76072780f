"""The intermediate results of each image, from source maps to label, read from the stores."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from pseudosal.kernels import drawing
from pseudosal.pipeline.workspace import Workspace
from pseudosal.storage.store import Store


@dataclass(frozen=True)
class Trace:
    """The uint8 maps of one image, and its weeding and fusion results."""

    sources: list[str]
    rounds: np.ndarray  # (rounds + 1, sources, h, w)
    label: np.ndarray
    metadata: dict[str, Any]

    def fit_size(self, max_size: int) -> tuple[int, int]:
        """Return a (height, width) within `max_size` in the image's clipped aspect ratio."""
        ratio = np.clip(self.metadata["height"] / self.metadata["width"], 0.4, 2.5)
        return round(max_size * min(ratio, 1)), round(max_size / max(ratio, 1))

    def draw_sheet(self, image: np.ndarray, max_size: int) -> np.ndarray:
        """Draw a grid with a column per source, a row per round, and a row of final results."""
        metadata, size = self.metadata, self.fit_size(max_size)
        rows = [
            [
                (f"{source}, {f'round {n}' if n else 'raw'}", source_map)
                for source, source_map in zip(self.sources, maps, strict=True)
            ]
            for n, maps in enumerate(self.rounds)
        ]
        last_row = [
            ("image", image),
            (f"agreement f1..f{len(self.sources)}", drawing.draw_agreement(self.rounds[-1])),
            ("label", self.label),
            ("overlay", drawing.draw_overlay(image, self.label, *size)),
        ]
        weights = ", ".join(
            f"{s} {w:.2f}" for s, w in zip(self.sources, metadata["weights"], strict=True)
        )
        notes = [
            ", ".join(f"f{k} {area:.0f}" for k, area in enumerate(metadata["f"], 1))
            + f"; ratio {metadata['ratio']:.2f}",
            "union" if metadata["route"] == "union" else f"dynamic fusion: {weights}",
            f"{metadata['reason'] or 'kept'}; confidence {metadata['confidence']:.2f}",
        ]
        return drawing.draw_sheet([*rows, last_row], notes, *size)


@dataclass(frozen=True)
class LabelStores:
    """The stores of the ingest, refine, weed and fuse stages."""

    images: Store
    refined: Store
    weeded: Store
    labels: Store

    @classmethod
    def from_workspace(cls, workspace: Workspace) -> "LabelStores":
        """Open the stores. If one is missing or out of date, the error names the stage to run."""
        return cls(*(workspace.open_store(stage) for stage in ("ingest", "refine", "weed", "fuse")))

    def read_metadata(self, row: int) -> dict[str, Any]:
        """Return the size and the weeding and fusion results of image `row`, by array name."""
        fields = [
            (self.images, "height width"),
            (self.weeded, "f ratio reason"),
            (self.labels, "confidence route weights"),
        ]
        return {name: store.read(name, row) for store, names in fields for name in names.split()}

    def read_traces(self, rows: np.ndarray) -> Iterator[Trace]:
        """Yield the trace of each of `rows`."""
        sources, labels = self.refined.read("source").tolist(), self.labels.read("label", rows)
        for row, rounds, label in zip(rows, self.refined.read("maps", rows), labels, strict=True):
            yield Trace(sources, rounds, label, self.read_metadata(row))
