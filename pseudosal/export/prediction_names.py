"""Output names for `predict`, which overwrite only a previous result for the same image."""

from collections.abc import Mapping
from pathlib import Path

from PIL.PngImagePlugin import PngInfo

from pseudosal.errors import PseudosalError
from pseudosal.storage.directories import get_mask_names
from pseudosal.storage.files import hash_file, hash_values
from pseudosal.storage.images.decoders import open_image
from pseudosal.storage.images.reading import open_stream
from pseudosal.storage.images.writing import is_unmodified, require_replaceable
from pseudosal.storage.tables import escape_formula

SOURCE_KEY = "Source"


def build_source_tag(image_path: Path) -> PngInfo:
    """Return a PNG text chunk with digests of the image's path and content; either may match."""
    tag = PngInfo()
    tag.add_text(SOURCE_KEY, f"{_hash_path(image_path)} {hash_file(image_path)}")
    return tag


def assign_mask_names(
    images: Mapping[str, Path], output_directory: Path, listed_masks: Mapping[str, str]
) -> dict[str, str]:
    """Return each image's file name in `output_directory`, given the manifest's `listed_masks`."""
    image_paths = {path.resolve() for path in images.values()}
    owners = {mask.casefold(): image for image, mask in listed_masks.items()}

    def is_taken(image: str, mask: str) -> bool:
        path = output_directory / mask
        if not is_unmodified(path):
            return path.resolve() in image_paths
        is_listed_for_other = owners.get(
            escape_formula(mask).casefold(), escape_formula(image)
        ) != escape_formula(image)
        return is_listed_for_other or not _is_made_from(path, images[image])

    taken = {image: mask for image, mask in get_mask_names(images).items() if is_taken(image, mask)}
    names = get_mask_names(images, taken.values())
    for image, mask in names.items():
        require_replaceable(output_directory / mask)
        if image in taken:  # The manifest has one row per name, which must refer to this image.
            listed = listed_masks.get(escape_formula(image)) or mask
            if is_taken(image, mask) or is_taken(image, listed):
                raise PseudosalError(
                    f"{output_directory} has the result of another image called {image!r}, which "
                    "would be overwritten: write somewhere else, or delete that result"
                )
    return names


def _is_made_from(mask_path: Path, image_path: Path) -> bool:
    with open_stream(mask_path) as stream:
        digests = open_image(stream).info.get(SOURCE_KEY, "").split()
    return not digests or _hash_path(image_path) in digests or hash_file(image_path) in digests


def _hash_path(path: Path) -> str:
    return hash_values(bytes(path.resolve()))
