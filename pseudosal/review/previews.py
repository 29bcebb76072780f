"""Render the images that the editor requests, and decode the masks that it sends."""

import io
from typing import Any

import numpy as np
from PIL import Image

from pseudosal.errors import PseudosalError
from pseudosal.evaluation.traces import LabelStores
from pseudosal.export.previews import PreviewSource, get_preview_name
from pseudosal.kernels.base.arrays import resize_image, to_uint8
from pseudosal.kernels.selection import select_region
from pseudosal.pipeline.workspace import Workspace
from pseudosal.review.corrections import CorrectionDirectory
from pseudosal.stages.report import PANEL_SIZE
from pseudosal.threshold import binarize

MAX_PIXELS, MAX_SIZE = 32_000_000, 16_000  # Safe limits for a browser's canvas element.
REGION_SIZE = 1400


class Previews:
    """Renders one run's images by row. Masks are sent as PNGs that are opaque on the object."""

    def __init__(self, workspace: Workspace) -> None:
        self.source = PreviewSource(workspace, workspace.open_store("ingest"))
        self.corrections = CorrectionDirectory(workspace, self.source.mask_names)
        self.rows = {get_preview_name(image): row for row, image in enumerate(self.source.ids)}
        self._workspace, self._features = workspace, workspace.open_store("embed")

    def render_image(self, row: int) -> bytes:
        """Return the image at `row` as a JPEG, whatever its original format."""
        return _encode_as(self.source.read_preview(row, *self._get_size(row)), "JPEG", quality=92)

    def render_mask(self, row: int) -> tuple[bytes, str]:
        """Return the correction, or else the exported mask, as a PNG, and its version."""
        mask, version = self._read_mask(row)
        return _encode_mask(resize_image(mask, *self._get_size(row))), version

    def render_overlay(self, row: int) -> bytes:
        """Return a JPEG overlay for a dropped image, or a correction newer than the report."""
        return _encode_as(self.source.draw_overlay(row, self._read_mask(row)[0]), "JPEG")

    def draw_trace(self, row: int) -> bytes:
        """Return the "How it was made" sheet of a dropped image as a JPEG."""
        [trace] = LabelStores.from_workspace(self._workspace).read_traces(np.array([row]))
        return _encode_as(
            trace.draw_sheet(self.source.images.read("pixels", row), PANEL_SIZE), "JPEG"
        )

    def render_region(self, row: int, y: float, x: float, radius: float) -> bytes:
        """Return the PNG mask that a click selects. `y`, `x` and `radius` are in [0, 1]."""
        features = self._features.read("features", row) if "features" in self._features else None
        pixels, point = self.source.images.read("pixels", row), self.source.map_point(row, y, x)
        region = to_uint8(select_region(pixels, features, point, radius))
        size = self.source.scale_size(row, min(REGION_SIZE, self.source.sizes[row].max()))
        return _encode_mask(self.source.paste_resized(row, region, *size))

    def save_mask(self, row: int, png: bytes, base_version: str) -> dict[str, str]:
        """Save the editor's mask `png` as a correction, at the image's original size."""
        try:
            with Image.open(io.BytesIO(png), formats=["PNG"]) as image:
                if image.width * image.height > 1.01 * MAX_PIXELS:  # Sizes are rounded.
                    raise ValueError("it is too large")
                opacity = np.asarray(image.getchannel("A"))
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            raise PseudosalError(f"that is not a mask from the page: {error}") from error
        mask = binarize(resize_image(opacity, *self.source.sizes[row].tolist())) * np.uint8(255)
        return self.corrections.save_correction(self.source.ids[row], mask, base_version)

    def _read_mask(self, row: int) -> tuple[np.ndarray, str]:
        correction, version = self.corrections.read_correction(self.source.ids[row])
        return self.source.read_mask(row) if correction is None else correction, version

    def _get_size(self, row: int) -> tuple[int, int]:
        shorter, longer = sorted(self.source.sizes[row].tolist())
        limit = (MAX_PIXELS * longer / shorter) ** 0.5
        return self.source.scale_size(row, min(longer, MAX_SIZE, limit))


def _encode_mask(mask: np.ndarray) -> bytes:
    return _encode_as(binarize(mask), "PNG", transparency=0, compress_level=1)


def _encode_as(pixels: np.ndarray, image_format: str, **options: Any) -> bytes:
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, image_format, **options)
    return stream.getvalue()
