"""Listing and reading corrections: the masks that the user provides."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pseudosal.errors import PseudosalError
from pseudosal.kernels.base.arrays import resize_image
from pseudosal.pipeline.progress import log_summary
from pseudosal.pipeline.threads import map_threads
from pseudosal.pipeline.workspace import Workspace
from pseudosal.pipeline.workspace.bindings import (
    BINDINGS_FILE,
    Binding,
    edit_bindings,
    verify_binding,
)
from pseudosal.pipeline.workspace.listings import StatCache, require_unchanged
from pseudosal.storage.directories import CORRECTIONS, list_files, list_images, pair_by_stem
from pseudosal.storage.images.mask_orientation import has_same_aspect, infer_mask_orientation
from pseudosal.storage.images.masks import read_mask
from pseudosal.storage.images.reading import UnreadableError, apply_orientation

_BACKUP = re.compile(r"^formats/|\.earlier-\d+\.\w+$|(^|/)(Thumbs\.db|desktop\.ini)$")
_MISMATCH = (
    "its image was replaced since. Correct the new image or, if the mask still fits, delete the "
    f"entry from {BINDINGS_FILE}"
)


class CorrectionEntry(NamedTuple):
    """One value of `listings/corrections.json`: a mask file and the options for reading it."""

    location: str
    name: str
    digest: str
    orientation: int = 1
    background: str | None = None


def list_corrections(
    workspace: Workspace, images: Mapping[str, str], dropped: Collection[str], digests: StatCache
) -> dict[str, CorrectionEntry]:
    """Return the correction to use for each image in the `images` listing, and log unused files."""
    entries, unused = _pair_files(workspace, images, digests)
    previous = _read_previous_entries(workspace)
    previous_images = workspace.read_listing("images") if previous else {}

    def check_entry(image: str) -> tuple[CorrectionEntry, Binding]:
        entry, binding = entries[image], bindings.get(image)
        listed = previous.get(image)
        if binding is None or binding.correction != entry.digest:
            binding = Binding(correction=entry.digest, image=images[image])
        with suppress(UnreadableError):  # `ingest` skips the image, or this clone lacks it.
            binding = verify_binding(binding, workspace.image_directory / image, images[image])
        is_unchanged = listed and listed._replace(orientation=1) == entry
        if listed and is_unchanged and previous_images[image] == images[image]:
            return listed, binding
        if binding.is_mismatched or image in dropped:
            return entry, binding
        return entry._replace(orientation=_infer_orientation(workspace, image, entry)), binding

    listing = {}
    with edit_bindings(workspace) as bindings:
        for image in (bindings.keys() & images.keys()) - entries.keys():
            del bindings[image]
        ids = sorted(entries)
        for image, (entry, binding) in zip(ids, map_threads("scan", check_entry, ids), strict=True):
            bindings[image] = binding
            if binding.is_mismatched or image in dropped:
                unused[entry.name] = _MISMATCH if binding.is_mismatched else "its image is dropped"
            else:
                listing[image] = entry
    log_summary("Not used", unused)
    return listing


def read_correction(workspace: Workspace, listed: list[Any], height: int, width: int) -> np.ndarray:
    """Return the correction entry `listed` as a uint8 mask of shape (height, width)."""
    entry = CorrectionEntry(*listed)
    path = require_unchanged(
        locate_corrections(workspace, entry.location) / entry.name, entry.digest
    )
    try:
        mask = apply_orientation(read_mask(path, entry.background), entry.orientation)
    except UnreadableError as error:
        raise PseudosalError(f"the correction {path} cannot be read: {error}") from error
    if not has_same_aspect(mask.shape, (height, width)):
        raise PseudosalError(
            f"the correction {path} is {mask.shape[1]} x {mask.shape[0]}, and its image "
            f"{width} x {height}: is it turned, cropped, or of another image?"
        )
    return resize_image(mask, height, width)


def locate_corrections(workspace: Workspace, location: str) -> Path:
    """Return the directory that a `CorrectionEntry.location` refers to."""
    return (
        workspace.corrections if location == CORRECTIONS else workspace.resolve_location(location)
    )


def _read_previous_entries(workspace: Workspace) -> dict[str, CorrectionEntry]:
    listing = workspace.corrected if workspace.get_listing_path("corrections").exists() else {}
    return {image: CorrectionEntry(*entry) for image, entry in listing.items()}


def _pair_files(
    workspace: Workspace, images: Collection[str], digests: StatCache
) -> tuple[dict[str, CorrectionEntry], dict[str, str]]:
    """Return the entry of each corrected image, and the reason why each other file is unused."""
    params, entries, unused = workspace.params.scan, dict[str, CorrectionEntry](), {}
    for location in dict.fromkeys(filter(None, [params.corrections, CORRECTIONS])):
        directory = locate_corrections(workspace, location)
        if location != CORRECTIONS and not directory.is_dir():
            if workspace.image_directory.exists():
                raise PseudosalError(f"scan.corrections: {directory} does not exist")
            # A clone has neither directory, so the pulled listing is reused.
            listed = _read_previous_entries(workspace)
            entries = {image: e for image, e in listed.items() if e.location == location}
            continue
        masks = list_images(directory, [workspace.image_directory])
        paired = pair_by_stem(images, masks)
        paired_digests = digests.read_all({name: masks[name] for name in paired.values()})
        paired_stems = {Path(name).with_suffix(""): name for name in paired_digests}
        for name in list_files(directory, [workspace.image_directory]):
            if name in paired_digests or _BACKUP.search(name):
                continue
            if name not in masks:
                unused[name] = "it is not an image. Export the annotation as a PNG mask"
            elif preferred := paired_stems.get(Path(name).with_suffix("")):
                unused[name] = f"{preferred!r} is used for the same image"
            else:
                unused[name] = "a correction that matches no image"
        for image, name in paired.items():
            if image in entries:
                unused[entries[image].name] = f"{CORRECTIONS}/{name} is used for the same image"
            digest = paired_digests[name]
            entries[image] = CorrectionEntry(location, name, digest, 1, params.mask_background)
    return entries, unused


def _infer_orientation(workspace: Workspace, image: str, entry: CorrectionEntry) -> int:
    """Return the orientation of the mask. This also validates the file before any slow stage."""
    path = locate_corrections(workspace, entry.location) / entry.name
    try:
        mask = read_mask(path, entry.background)
        return infer_mask_orientation(mask, path, workspace.image_directory / image)
    except UnreadableError as error:
        raise PseudosalError(f"the correction {path} cannot be read: {error}") from error
