"""Writing images, and detecting whether a PNG that pseudosal wrote has been modified."""

import io
import os
import struct
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from pseudosal.errors import PseudosalError
from pseudosal.storage.files import hash_values, replace_atomically
from pseudosal.storage.migration import is_unsealed_output


def _encode_chunk(chunk_type: bytes, content: bytes) -> bytes:
    checksum = zlib.crc32(chunk_type + content)
    return struct.pack(">I", len(content)) + chunk_type + content + struct.pack(">I", checksum)


def _encode_digest(content: bytes, name: str) -> bytes:
    return _encode_chunk(b"tEXt", b"Seal\0" + hash_values(name, content).encode())


_HEADER_SIZE = 33  # Bytes in the PNG magic number and the IHDR chunk.
_SIGNATURE = _encode_chunk(b"tEXt", b"Software\0pseudosal")


def write_png(path: Path, pixels: np.ndarray, name: str = "", **tags: Any) -> None:
    """Atomically write a gray, RGB or RGBA PNG with a signature and a digest salted by `name`."""
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, "PNG", compress_level=1, **tags)
    header, body = stream.getvalue()[:_HEADER_SIZE], stream.getvalue()[_HEADER_SIZE:]
    with replace_atomically(path) as temporary:
        temporary.write_bytes(header + _SIGNATURE + _encode_digest(header + body, name) + body)


def write_jpeg(path: Path, pixels: np.ndarray, quality: int = 75) -> None:
    """Atomically write RGB `pixels` as a JPEG for an HTML page."""
    with replace_atomically(path) as temporary:
        Image.fromarray(pixels).save(temporary, "JPEG", quality=quality, optimize=True)


def write_untagged(path: Path, pixels: np.ndarray) -> None:
    """Write RGB `pixels` without metadata and nearly losslessly, in the suffix's format."""
    image_format = Image.registered_extensions()[path.suffix.lower()]
    options = {"JPEG": {"quality": 95, "subsampling": 0}, "WEBP": {"quality": 95}}
    with replace_atomically(path) as temporary:
        Image.fromarray(pixels).save(temporary, image_format, **options.get(image_format, {}))


def is_signed(path: Path) -> bool:
    """Return whether `path` has pseudosal's signature, which persists when an editor saves it."""
    return _SIGNATURE in _read_bytes(path, 4096)


def is_unmodified(path: Path, name: str = "") -> bool:
    """Return whether `path` is byte-identical to what `write_png` wrote with `name`."""
    start = _HEADER_SIZE + len(_SIGNATURE)
    if _read_bytes(path, start)[_HEADER_SIZE:] != _SIGNATURE:
        return False
    content = _read_bytes(path)
    if is_unsealed_output(content[start:]):
        return True
    end = start + len(_encode_digest(b"", ""))
    return content[start:end] == _encode_digest(content[:_HEADER_SIZE] + content[end:], name)


def require_replaceable(path: Path) -> None:
    """Raise `PseudosalError` if `path` exists and is not unmodified pseudosal output."""
    if os.path.lexists(path) and not is_unmodified(path):
        raise PseudosalError(
            f"{path} would be overwritten, and is not our own unchanged output: "
            "move it, or write somewhere else"
        )


def _read_bytes(path: Path, size: int = -1) -> bytes:
    try:
        if not path.is_file():
            return b""
        with path.open("rb") as stream:
            return stream.read(size)
    except OSError:
        return b""
