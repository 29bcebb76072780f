"""Review marks: the user's Drop verdict on an image, or Keep verdict on its mask.

A mark's `history` lists the ids of the marks that it replaces, followed by its own id. Review
files can therefore be imported in any order and repeatedly, without synchronized clocks.
"""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from pseudosal.errors import PseudosalError
from pseudosal.outcomes import MarkStatus

OUTLINE_SIZE = 32
MIN_OUTLINE_IOU = 0.8  # A Keep mark is stale below this IoU with the reviewed mask.
MAX_REVIEW_BYTES = 50_000_000  # About 150,000 marks.
UNTRACKED = "untracked"  # The placeholder id of a mark that has no history.

Mark = dict[str, Any]
Marks = dict[str, Mark]


class _Mark(BaseModel):
    verdict: Literal["keep", "drop", "none"]
    outline: Annotated[str, Field(pattern=f"^[0-9a-f]{{{OUTLINE_SIZE**2 // 4}}}$")]
    history: list[str] = []


class _ReviewFile(BaseModel):
    format: Literal[1]
    marks: dict[str, _Mark]


def read_marks(path: Path) -> Marks:
    """Return the marks in the review file at `path`, saved from the report, by image id."""
    with path.open("rb") as stream:
        return parse_marks(stream.read(MAX_REVIEW_BYTES + 1), str(path))


def parse_marks(content: bytes, name: str) -> Marks:
    """Return the marks in the `content` of a review file. Error messages call the file `name`."""
    try:
        if len(content) > MAX_REVIEW_BYTES:
            raise ValueError(f"it is larger than {MAX_REVIEW_BYTES // 10**6} MB")
        review = _ReviewFile.model_validate(json.loads(content, object_pairs_hook=_build_dict))
    except ValidationError as error:
        detail = error.errors()[0]
        field = " > ".join(map(str, detail["loc"]))
        raise PseudosalError(f"{name} is not a review file: {field} {detail['msg']}") from error
    except (ValueError, RecursionError) as error:
        raise PseudosalError(f"{name} is not a review file: {error}") from error
    return review.model_dump(exclude_defaults=True)["marks"]


def _build_dict(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Build a dict from JSON `pairs`. Raise on conflicting duplicate keys, as in pasted files."""
    values = dict(pairs)
    if conflicts := [key for key, value in pairs if repr(value) != repr(values[key])]:
        raise ValueError(f"it has conflicting entries for {conflicts[0]!r}")
    return values


def merge_mark(old: Mark | None, new: Mark) -> Mark:
    """Return the mark that applies after importing `new` over `old`."""
    if old is None:
        return new
    old_history = old.get("history", [UNTRACKED])
    if "history" in new and new["history"][-1] in old_history:
        return old
    if new["verdict"] == "none" != old["verdict"] and not has_seen(new, old):
        return old
    return (
        new | {"history": [*dict.fromkeys(old_history + new["history"])]}
        if "history" in new
        else new
    )


def has_seen(new: Mark, old: Mark) -> bool:
    """Return whether the history of `new` includes `old`."""
    return old.get("history", [UNTRACKED])[-1] in new.get("history", [UNTRACKED])


def find_dropped(marks: Marks) -> set[str]:
    """Return the ids of the images that are marked Drop."""
    return {image for image, mark in marks.items() if mark["verdict"] == "drop"}


def encode_outline(mask: np.ndarray) -> str:
    """Encode a bool (32, 32) `mask` as hexadecimal text."""
    return np.packbits(mask).tobytes().hex()


def get_mark_status(mark: Mark | None, outline: str) -> MarkStatus:
    """Return the status of `mark` for the mask encoded in `outline`; `NONE` without a mark.

    Drop applies to the image. Keep applies to the mask, and is `STALE` below `MIN_OUTLINE_IOU`.
    """
    if mark is None or mark["verdict"] == "none":
        return MarkStatus.NONE
    if mark["verdict"] == "drop":
        return MarkStatus.DROP
    reviewed, current = int(mark["outline"], 16), int(outline, 16)
    matches = (reviewed & current).bit_count() >= MIN_OUTLINE_IOU * (reviewed | current).bit_count()
    return MarkStatus.KEEP if matches else MarkStatus.STALE
