"""The threshold between foreground and background."""

import numpy as np

MASK_THRESHOLD = 127  # A uint8 level above it is more than half opaque.


def binarize(mask: np.ndarray) -> np.ndarray:
    """Return the foreground of the uint8 `mask` as a bool array."""
    return mask > MASK_THRESHOLD
