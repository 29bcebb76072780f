"""Fusion of one image's refined maps into its label, for weeding, fusion and cross-validation."""

from dataclasses import dataclass

import numpy as np

from pseudosal.inference.postprocessing import postprocess_mask
from pseudosal.kernels.consistency import compute_agreement_areas
from pseudosal.kernels.fusion import fuse_by_route, fuse_dynamically
from pseudosal.kernels.outlines.snapping import snap_to_edges
from pseudosal.pipeline.config.params import Fuse


@dataclass(frozen=True)
class FusedMap:
    """The fusion of one image's sources, before its outline is post-processed."""

    soft_map: np.ndarray  # float32 (grid, grid)
    route: str
    weights: np.ndarray  # One for each source.
    areas: np.ndarray  # f_1..f_N

    def snap_outline(self, resized_image: np.ndarray) -> np.ndarray:
        """Return the float32 map with its outline on the image's edges, to the nearest pixel."""
        return snap_to_edges(self.soft_map, resized_image, len(self.soft_map))

    def build_label(self, resized_image: np.ndarray, snap: bool) -> np.ndarray:
        """Return the uint8 label. With `snap`, it is `snap_outline` at sub-pixel accuracy."""
        return postprocess_mask(self.soft_map, resized_image, len(self.soft_map), snap)


def fuse_sources(
    maps: np.ndarray, source_weights: np.ndarray | None, params: Fuse, binarize_maps: bool = True
) -> FusedMap:
    """Fuse float32 `maps` (sources, grid, grid); as in the paper if `source_weights` is None."""
    options = params.iterations, params.beta_squared, source_weights
    soft_map, weights = fuse_dynamically(maps, *options)
    areas = compute_agreement_areas(
        maps, binarize_maps, None if source_weights is None else weights
    )
    if params.route == "dynamic":
        return FusedMap(soft_map, "dynamic", weights, areas)
    return FusedMap(*fuse_by_route(maps, areas, params.route, params.theta, *options), areas)
