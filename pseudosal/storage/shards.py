"""Reading and writing a bulky array's shard files in Zarr's format, without the Zarr library.

Zarr holds the GIL for over 1 ms per row, which leaves a GPU idle and blocks the other workers.
A shard contains one chunk per image, an index of their offsets and sizes, and the index's checksum.
"""

import os
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numcodecs import CRC32C, Blosc, Zstd

from pseudosal.errors import PseudosalError
from pseudosal.storage.files import hash_values, replace_atomically

_ABSENT = 2**64 - 1  # The offset of a chunk that has only the fill value.


class Shards:
    """The shard files of the Zarr `array` in `directory`. Each round has separate shards."""

    def __init__(self, array: Any, directory: Path) -> None:
        self._directory, self._key, self._ndim = (
            directory,
            array.metadata.encode_chunk_key,
            array.ndim,
        )
        self._dtype, self._fill, self._codec = array.dtype, array.fill_value, _create_codec(array)
        self.row_count, self.size = array.shape[0], array.shards[0]
        self.has_rounds = array.metadata.dimension_names[1] == "round"
        self.rounds = range(array.shape[1] if self.has_rounds else 1)
        self._shape = array.chunks[1 + self.has_rounds :]

    def read_rows(self, rows: np.ndarray, *subindices: int) -> np.ndarray:
        """Return the equivalent of `array[rows, *subindices]`."""
        if self.has_rounds and not subindices:
            return np.stack([self.read_rows(rows, round_index) for round_index in self.rounds], 1)
        round_index, *inner = subindices if self.has_rounds else (0, *subindices)
        values = np.full((len(rows), *self._shape[len(inner) :]), self._fill, self._dtype)
        for position, chunk in enumerate(self.read_chunks(rows.tolist(), self.rounds[round_index])):
            if chunk:
                decoded = self._codec.decode(chunk) if self._codec else chunk
                values[position] = np.frombuffer(decoded, self._dtype).reshape(self._shape)[*inner]
        return values

    def read_chunks(self, rows: Sequence[int], round_index: int) -> Iterator[bytes]:
        """Yield each row's encoded chunk for a round, or `b""` if it has only the fill value."""
        for shard, shard_rows in groupby(rows, lambda row: row // self.size):
            if not (path := self.get_path(shard, round_index)).exists():
                yield from (b"" for _ in shard_rows)
                continue
            with path.open("rb") as stream:
                index = _read_index(stream, self.size)
                for offset, size in (index[row % self.size] for row in shard_rows):
                    yield b"" if offset == _ABSENT else os.pread(stream.fileno(), size, offset)

    def encode_chunk(self, values: np.ndarray) -> bytes:
        """Encode one row of one round, or return `b""` if `values` has only the fill value."""
        values = np.ascontiguousarray(values.reshape(self._shape), self._dtype)
        return b"" if (values == self._fill).all() else self._codec.encode(values)

    def write_shard(self, path: Path, chunks: Sequence[bytes]) -> str:
        """Write a shard and return its digest. If all `chunks` are empty, only return `""`."""
        sizes = np.pad([*map(len, chunks)], (0, self.size - len(chunks))).astype("<u8")
        if not sizes.any():
            return ""
        index = np.stack([sizes.cumsum() - sizes, sizes], 1)
        index[sizes == 0] = _ABSENT
        parts = *chunks, CRC32C(location="end").encode(index).tobytes()
        with replace_atomically(path) as temporary, temporary.open("wb") as stream:
            stream.writelines(parts)
        return hash_values(*parts)

    def get_rows(self, shard: int) -> range:
        """Return the row indices in `shard`."""
        return range(self.row_count)[shard * self.size : (shard + 1) * self.size]

    def get_path(self, shard: int, round_index: int) -> Path:
        """Return the path of the file for `shard` and `round_index`."""
        return self._directory / self._key((shard, round_index, *[0] * (self._ndim - 2)))


def _create_codec(array: Any) -> Any:
    if not array.compressors:  # Format 1 stored pixels and features uncompressed.
        return None
    [codec] = (codec.to_dict() for codec in array.compressors)
    if codec["name"] == "zstd":
        return Zstd(codec["configuration"]["level"])
    return Blosc("zstd", codec["configuration"]["clevel"], Blosc.SHUFFLE)


def _read_index(stream: BinaryIO, count: int) -> list[list[int]]:
    try:
        stream.seek(-16 * count - 4, os.SEEK_END)
        entries = CRC32C(location="end").decode(stream.read())
    except (OSError, RuntimeError) as error:
        raise PseudosalError(f"{stream.name} is damaged: cut off, or written over") from error
    return np.frombuffer(entries, "<u8").reshape(count, 2).tolist()
