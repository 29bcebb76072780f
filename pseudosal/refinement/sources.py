"""Reading of each source's raw maps, and of the image features that refinement uses."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pseudosal.errors import PseudosalError
from pseudosal.inference.framing import Frame, read_frames
from pseudosal.inference.model_directory import get_shared_model
from pseudosal.kernels.base.arrays import resize_image, resize_maps
from pseudosal.kernels.base.color import to_lab_planes
from pseudosal.kernels.heads.logistic import ImageFeatures
from pseudosal.pipeline.config.params import Embed, Refine
from pseudosal.pipeline.workspace import Workspace
from pseudosal.pipeline.workspace.listings import require_unchanged
from pseudosal.storage.directories import pair_by_stem
from pseudosal.storage.images.masks import read_map
from pseudosal.storage.images.reading import UnreadableError
from pseudosal.storage.store import Store

COLOR_PATCHES = 22  # Patches per row and column when there are no backbone features.


@dataclass(frozen=True)
class Sources:
    """The input stores and settings of refinement."""

    params: Refine
    images: Store
    features: Store
    detectors: list[Store]
    external: list[list[tuple[Path, str, Frame]]]  # Per source and image: path, digest, frame.
    has_object: np.ndarray
    pretrained: Path | None  # The directory of the pretrained model, if it is used.

    @classmethod
    def from_workspace(cls, workspace: Workspace) -> "Sources":
        """Open the inputs. If one is missing or out of date, the error names the stage to run."""
        params, listing = workspace.params, workspace.read_listing("maps")
        images, features = workspace.open_store("ingest"), workspace.open_store("embed")
        detectors = [workspace.open_store(f"detect@{method}") for method in params.detect.methods]
        if listing.keys() != params.scan.maps.keys():
            raise PseudosalError("scan.maps has changed since it was listed: run `dvc repro scan`")
        external = []
        for name, digests in listing.items():
            directory = workspace.resolve_location(params.scan.maps[name])
            paths = map(
                pair_by_stem(workspace.read_listing("images"), digests).__getitem__, images.ids
            )
            pairs = zip(paths, read_frames(images), strict=True)
            external.append([(directory / path, digests[path], frame) for path, frame in pairs])
        if pretrained := workspace.pretrained_directory:
            _require_same_features(pretrained, params.embed)
        has_object = np.ones(len(images.ids), bool)
        if params.embed.backbone:
            if "variety" not in features:
                raise PseudosalError("the store of features is empty: run `dvc repro embed`")
            has_object = features.read("variety") >= params.refine.least_variety
        return cls(
            params.refine,
            images,
            features,
            detectors,
            external,
            has_object,
            pretrained,
        )

    def read_raw_maps(self, rows: np.ndarray, pretrained: np.ndarray | None = None) -> np.ndarray:
        """Return round 0: every source's map, uint8 (rows, sources, grid, grid)."""
        grid = self.params.grid
        maps = [store.read("saliency", rows) for store in self.detectors]
        maps += [self.features.read("attention", rows)] if self.params.attention else []
        maps += [] if pretrained is None else [pretrained]
        maps += [
            np.array([_read_map(*entries[row], grid) for row in rows]) for entries in self.external
        ]
        return np.stack([resize_maps(source, grid) for source in maps], 1)

    def read_candidate_region(self, rows: np.ndarray) -> np.ndarray:
        """Return the opaque pixels of images that have an object, bool (rows, 1, grid, grid)."""
        return self.read_opaque(rows) & self.has_object[rows, None, None, None]

    def read_opaque(self, rows: np.ndarray) -> np.ndarray:
        """Return the pixels that are not fully transparent, bool (rows, 1, grid, grid)."""
        return resize_maps(self.images.read("alpha", rows), self.params.grid)[:, None] > 0

    def read_features(self, row: int) -> ImageFeatures:
        """Return the heads' inputs for image `row`. Without a backbone, patch colours are used."""
        image = self.images.read("pixels", row)
        if "features" in self.features:
            return ImageFeatures(image, self.features.read("features", row))
        lab = to_lab_planes(resize_image(image, COLOR_PATCHES, COLOR_PATCHES))
        return ImageFeatures(image, np.dstack([*lab, np.full_like(lab[0], 30)]))


def _require_same_features(pretrained: Path, params: Embed) -> None:
    spec = get_shared_model(pretrained).config.features
    if not spec or (spec.backbone, spec.blocks) != (params.backbone, params.blocks):
        raise PseudosalError(
            f"refine.pretrained_weights: {pretrained} is not a BCNet that was trained on the "
            "features of embed.backbone and embed.blocks"
        )


def _read_map(path: Path, digest: str, frame: Frame, grid: int) -> np.ndarray:
    try:
        return resize_image(
            frame.crop_content(read_map(require_unchanged(path, digest))), grid, grid
        )
    except UnreadableError as error:
        raise PseudosalError(f"the map {path} cannot be read: {error}") from error
