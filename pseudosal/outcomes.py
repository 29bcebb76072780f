"""Enums for the per-image decisions that the stores and the manifest record."""

from enum import StrEnum


class Status(StrEnum):
    """The values of the manifest's `status` column."""

    KEPT = "kept"
    WEEDED = "weeded"
    SKIPPED = "skipped"


class Reason(StrEnum):
    """Why a label is weeded, or is kept regardless of the weeding rules."""

    NONE = ""
    NO_OBJECT = "no object"
    TOO_SMALL = "too little found"
    INCONSISTENT = "the sources disagree"
    LOW_CONFIDENCE = "low confidence"
    DROPPED = "dropped in review"
    KEPT = "kept in review"
    CORRECTED = "corrected"


class MarkStatus(StrEnum):
    """The effect of a review mark on the current label."""

    NONE = ""
    KEEP = "keep"
    DROP = "drop"
    STALE = "stale"
