"""List the input files. This stage always runs; later stages run only if a listing changes."""

import logging
import os
import shutil
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pseudosal.errors import PseudosalError
from pseudosal.pipeline.code_dependencies import list_code
from pseudosal.pipeline.config.params import Group
from pseudosal.pipeline.registry import STAGES
from pseudosal.pipeline.workspace import Workspace
from pseudosal.pipeline.workspace.corrections import list_corrections
from pseudosal.pipeline.workspace.listings import UNREADABLE, StatCache, hash_listed_path
from pseudosal.pipeline.workspace.marks import find_dropped, read_marks
from pseudosal.pipeline.workspace.scaffold import attach_installation
from pseudosal.pipeline.workspace.upgrade import upgrade_workspace
from pseudosal.pipeline.workspace.working_copy import update_working_copy
from pseudosal.storage.directories import (
    WORKSPACE_OUTPUTS,
    find_images,
    pair_by_stem,
    require_input_images,
)
from pseudosal.storage.files import link_tree, write_json
from pseudosal.storage.images.reading import UnreadableError, read_image
from pseudosal.storage.images.writing import is_signed

# Bundled with scikit-image. The last has no object, and demonstrates weeding.
SAMPLE_IMAGES = (
    *("astronaut.png", "camera.png", "chelsea.png", "coffee.png", "coins.png", "horse.png"),
    *("motorcycle_left.png", "rocket.jpg", "gravel.png"),
)

logger = logging.getLogger(__name__)


def run_scan(workspace: Workspace) -> str:
    """Write `listings/`, which maps each file's name to a digest of its content."""
    attach_installation(workspace)
    _cache_stores(workspace)
    update_working_copy(workspace)
    params, digests = (
        workspace.params,
        StatCache(workspace.private / "digests.json", hash_listed_path),
    )
    if params.scan.images is None:
        _copy_samples(workspace.image_directory)
    if _is_bare_clone(workspace):
        logger.info(
            f"{workspace.image_directory} is not here, so the pulled listings stand. "
            "Training can run."
        )
        listings = {"images": workspace.read_listing("images")}
    else:
        listings = _list_inputs(workspace, digests)
        workspace.record_origin()
    marks = read_marks(workspace.review_path) if workspace.review_path.exists() else {}
    corrections = list_corrections(workspace, listings["images"], find_dropped(marks), digests)
    listings |= {"review": marks, "corrections": corrections}
    for owner, group in (*params, *params.train):
        if not (
            isinstance(group, Group) and (group.weights_locations or owner in STAGES["train"].items)
        ):
            continue
        locations = group.weights_locations
        weights_digests = digests.read_all(
            {key: workspace.resolve_location(path) for key, path in locations.items() if path}
        )
        if missing := [key for key, digest in weights_digests.items() if digest == UNREADABLE]:
            raise PseudosalError(
                f"{owner}.{missing[0]}: {locations[missing[0]]} is not a readable file"
            )
        listings[f"weights/{owner}"] = weights_digests
    for stage in STAGES.values():
        for address in [f"{stage.name}@{item}" for item in stage.items] or [stage.name]:
            if stage.name != "scan":
                listings[f"code/{address}"] = list_code(address)
    for name, listing in listings.items():
        write_json(workspace.get_listing_path(name), listing)
    digests.save_index()
    if upgraded := " and ".join(upgrade_workspace(workspace)):
        if "DVC_ROOT" in os.environ:  # DVC has planned this run from the old files.
            raise PseudosalError(f"renewed {upgraded} for this version: run the same command again")
        logger.info(f"Renewed {upgraded} for this version")
    # `refine` depends on this directory, even when every detector is disabled.
    workspace.get_store_path("detect@any").parent.mkdir(parents=True, exist_ok=True)
    if params.refine.backbone and not workspace.get_store_path("refine").exists():
        from pseudosal.refinement import forecast  # PyTorch is slow to load.

        forecast.log_finetuning_forecast(params, len(listings["images"]))
    return f"{len(listings['images'])} images, {len(corrections)} corrections"


def _cache_stores(workspace: Workspace) -> None:
    """Hard-link the stores into the cache. Done earlier, DVC could replace the linked files."""
    for directory in workspace.cache.glob("*/"):
        if directory.name.partition("@")[0] not in STAGES:
            continue
        store, cached = workspace.get_store_path(directory.name), directory / "store.zarr"
        if store.exists() and not cached.exists():
            link_tree(store, cached)


def _is_bare_clone(workspace: Workspace) -> bool:
    """Return whether the workspace has listings but has never had access to the images."""
    never_scanned = not workspace.image_directory.exists() and not workspace.origin_path.exists()
    return never_scanned and workspace.get_listing_path("images").exists()


def _list_inputs(workspace: Workspace, digests: StatCache) -> dict[str, Any]:
    directories = _resolve_directories(workspace)
    image_digests = StatCache(
        workspace.private / "photographs.json",
        lambda path: "" if is_signed(path) else hash_listed_path(path),
    )

    def list_directory(key: str) -> dict[str, str]:
        if key not in directories:
            return {}
        others = [directory for other, directory in directories.items() if other != key]
        paths = find_images(directories[key], others)
        if not key.endswith("images"):
            return digests.read_all(paths)
        listing = {name: digest for name, digest in image_digests.read_all(paths).items() if digest}
        require_input_images(listing, directories[key])
        return listing

    images = list_directory("images")
    maps = {name: list_directory(f"maps.{name}") for name in sorted(workspace.params.scan.maps)}
    for name, paths in maps.items():
        _require_maps(workspace.image_directory, list(images), name, list(paths))
    test = {"images": list_directory("test_images"), "masks": list_directory("test_masks")}
    image_digests.save_index()
    return {"images": images, "masks": list_directory("masks"), "test": test, "maps": maps}


def _resolve_directories(workspace: Workspace) -> dict[str, Path]:
    paths = {key: path.resolve() for key, path in workspace.input_directories.items()}
    for key, path in paths.items():
        if any(path.is_relative_to(workspace.root / name) for name in WORKSPACE_OUTPUTS):
            raise PseudosalError(f"scan.{key} lies among the outputs, which a run deletes: {path}")
        if not key.endswith("images") and path in (paths["images"], paths.get("test_images")):
            raise PseudosalError(f"scan.{key} must be a separate directory from the images")
        if key.startswith("maps.") and path in (paths.get("masks"), paths.get("test_masks")):
            raise PseudosalError(
                f"scan.{key} is a directory of true masks, which are for scoring alone"
            )
    return paths


def _require_maps(directory: Path, images: list[str], source: str, maps: list[str]) -> None:
    paired = pair_by_stem(images, maps)
    missing = [name for name in images if name not in paired and _is_readable(directory / name)]
    if missing:
        raise PseudosalError(
            f"scan.maps.{source} has no map for {len(missing)} of the images: "
            + ", ".join(missing[:10])
        )


def _is_readable(path: Path) -> bool:
    try:
        return bool(read_image(path, min_size=1))
    except UnreadableError:
        return False


def _copy_samples(directory: Path) -> None:
    bundled = Path(find_spec("skimage").origin).parent / "data"  # type: ignore[union-attr, arg-type]
    directory.mkdir(parents=True, exist_ok=True)
    for name in SAMPLE_IMAGES:
        shutil.copyfile(bundled / name, directory / name)
