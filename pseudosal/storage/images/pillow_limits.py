"""Temporarily overriding Pillow's process-wide size limits, which the host program also uses."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from PIL import Image, PngImagePlugin

MAX_PIXELS = 200_000_000
MAX_TEXT_BYTES = 2**28  # An editor's XMP history can exceed Pillow's default of 1 MB.

_LIMITS = (
    (Image, "MAX_IMAGE_PIXELS", MAX_PIXELS),
    (PngImagePlugin, "MAX_TEXT_CHUNK", MAX_TEXT_BYTES),
    (PngImagePlugin, "MAX_TEXT_MEMORY", MAX_TEXT_BYTES),
)
_lock, _restore_stack, _reference_count = threading.Lock(), ExitStack(), 0


@contextmanager
def use_pillow_limits() -> Iterator[None]:
    """Apply `_LIMITS`, and restore the previous values when the last thread leaves the block."""
    global _reference_count
    with _lock:
        if _reference_count == 0:
            for module, name, limit in _LIMITS:
                _restore_stack.callback(setattr, module, name, getattr(module, name))
                setattr(module, name, limit)
        _reference_count += 1
    try:
        yield
    finally:
        with _lock:
            _reference_count -= 1
            if _reference_count == 0:
                _restore_stack.close()
