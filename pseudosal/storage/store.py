"""Creating and reading the Zarr stores."""

import difflib
import os
import warnings
from collections.abc import Mapping, Sequence
from copy import copy
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import zarr
from zarr.codecs import BloscCodec, ZstdCodec

from pseudosal.errors import PseudosalError
from pseudosal.storage.files import TEMPORARY_SUFFIX, hash_values, link_or_copy, read_json
from pseudosal.storage.migration import MISSING_ARRAYS
from pseudosal.storage.schema import FORMAT, STORES
from pseudosal.storage.shards import Shards


def get_shard_size(image_count: int) -> int:
    """Return the images per shard: up to 32 to limit the file count, fewer to occupy workers."""
    return min(32, -(-image_count // 16))


def split_shards(image_count: int) -> list[np.ndarray]:
    """Return the row indices of each shard of a store with `image_count` rows."""
    return np.split(
        np.arange(image_count),
        range(get_shard_size(image_count), image_count, get_shard_size(image_count)),
    )


class Row(NamedTuple):
    """A reference to a row of another store, whose chunks are copied without decoding."""

    store: "Store"
    row_index: int


class Store:
    """A Zarr store on disk. Only its path and digests are pickled when it is sent to a worker.

    Shards listed in `digests` can be linked into another store without being read.
    """

    def __init__(self, path: Path, digests: Mapping[str, str] | None = None) -> None:
        self.path, self.digests = path, digests or {}
        self._arrays: dict[str, Any] = {}
        self._shards: dict[str, Shards | None] = {}
        # A small array is one chunk, which each shard's task would otherwise decode again.
        self._small_arrays: dict[str, np.ndarray] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self.path, self.digests)

    @classmethod
    def open(cls, path: Path, stage: str = "") -> "Store":
        """Open a complete store, or raise `PseudosalError` naming the `stage` to run."""
        store, hint = cls(path), f"run `dvc repro {stage}`" if stage else "run `dvc repro`"
        attributes = store.attributes if (path / "zarr.json").is_file() else {}
        if "digest" not in attributes:
            raise PseudosalError(f"{path} is not a finished pseudosal store: {hint}")
        if attributes["format"] > FORMAT:
            raise PseudosalError(
                f"{path} has format {attributes['format']}, and this version reads up to "
                f"{FORMAT}: upgrade pseudosal, or delete the store and {hint}"
            )
        if store._count_files() < attributes["files"]:  # Zarr would read them as zeros.
            raise PseudosalError(f"{path} has lost some of its files: {hint}")
        return store

    def _count_files(self) -> int:
        names = (name for _, _, names in os.walk(self.path) for name in names)
        return sum(
            not name.startswith(".") and not name.endswith(TEMPORARY_SUFFIX) for name in names
        )

    @property
    def attributes(self) -> dict[str, Any]:
        """The store's format, kind, stage, parameters, input digests and digest."""
        return read_json(self.path / "zarr.json").get("attributes", {})

    @property
    def ids(self) -> list[str]:
        """The image ids, in row order."""
        return self.read("image").tolist()

    def find_row(self, image: str) -> int:
        """Return the row index of the id `image`, or raise an error listing the closest ids."""
        ids = self.ids
        if image not in ids:
            nearest = ", ".join(difflib.get_close_matches(image, ids, n=3, cutoff=0))
            raise PseudosalError(f"there is no image {image!r}; the nearest are {nearest}")
        return ids.index(image)

    def sample_rows(self, rows: np.ndarray, count: int, seed: int) -> np.ndarray:
        """Sample `count` of `rows` by image checksum, so that adding images changes few of them."""
        hashes = [hash_values(seed, checksum) for checksum in self.read("checksum")[rows].tolist()]
        return np.sort(rows[np.argsort(hashes, kind="stable")[:count]])

    def __contains__(self, name: str) -> bool:
        return (self.path / name / "zarr.json").exists()

    def __getitem__(self, name: str) -> Any:
        if name not in self._arrays:
            self._arrays[name] = zarr.open_array(self.path / name, mode="r", zarr_format=3)
        return self._arrays[name]

    def get_shards(self, name: str) -> Shards | None:
        """Return the `Shards` of the array `name`, or None if it is not sharded."""
        if name not in self._shards:
            self._shards[name] = Shards(self[name], self.path / name) if self[name].shards else None
        return self._shards[name]

    def read(self, name: str, rows: Any = slice(None), *subindices: int) -> np.ndarray:
        """Read `rows` (an index, slice or sequence) of `name`, with `subindices` on later axes."""
        if name in MISSING_ARRAYS and name not in self._small_arrays and name not in self:
            self._small_arrays[name] = MISSING_ARRAYS[name](self)
        if name in self._small_arrays or not (shards := self.get_shards(name)):
            if name not in self._small_arrays:
                self._small_arrays[name] = self[name][...]
            return copy(self._small_arrays[name][rows, *subindices])
        indices = range(shards.row_count)
        selected = np.array([indices[row] for row in rows] if np.ndim(rows) else indices[rows], int)
        values = shards.read_rows(selected.reshape(-1), *subindices)
        return values if selected.ndim else values[0]

    def get(self, name: str, default: Any = None) -> Any:
        """Read the optional array `name`, or return `default` if the store does not have it."""
        return self.read(name) if name in self else default

    def write(
        self, name: str, first_row: int, rows: Any, rounds: slice = slice(None)
    ) -> dict[str, str]:
        """Write complete shards starting at `first_row`, and return the digest of each file.

        Each of `rows` is a `Row` or an array, which has a round axis if the stored array has one.
        """
        shards, digests = self.get_shards(name), {}
        assert shards and first_row % shards.size == 0, "two writers in one shard would lose data"
        starts = range(0, len(rows), shards.size)
        for start, (position, round_index) in product(starts, enumerate(shards.rounds[rounds])):
            batch, shard = rows[start : start + shards.size], (first_row + start) // shards.size
            path = shards.get_path(shard, round_index)
            key = f"{name}/{path.name}"
            path.unlink(missing_ok=True)
            if (source := _find_source(shards, name, batch, shard)) and key in source.digests:
                link_or_copy(source.path / key, path)  # DVC reuses the link's hash.
                digests[key] = source.digests[key]
            elif digest := shards.write_shard(
                path, _encode_chunks(shards, name, batch, position, round_index)
            ):
                digests[key] = digest
        return digests

    def allocate_arrays(self, kind: str, sizes: Mapping[str, int]) -> None:
        """Create the group, and each bulky array of `kind` whose dimensions are all in `sizes`."""
        group = zarr.open_group(self.path, mode="a", zarr_format=3)
        for name, array in STORES[kind].items():
            if array.bulky and name not in self and set(array.dimensions) <= set(sizes):
                shape = [sizes[dimension] for dimension in array.dimensions]
                # Each round is written in a separate pass, so it has separate shards.
                chunk = [1 if d in ("image", "round") else sizes[d] for d in array.dimensions]
                shard = (get_shard_size(shape[0]), *chunk[1:])
                fill = 255 if name == "alpha" else 0
                _create_array(
                    group, kind, name, shape, chunks=tuple(chunk), shards=shard, fill_value=fill
                )

    def mark_complete(
        self,
        kind: str,
        arrays: Mapping[str, np.ndarray | Sequence[Any]],
        attributes: dict[str, Any],
    ) -> None:
        """Write the small `arrays`, then the `attributes` that mark the store as complete."""
        group = zarr.open_group(self.path, mode="r+", zarr_format=3, use_consolidated=False)
        for name, values in arrays.items():
            values = np.asarray(values, "T" if STORES[kind][name].dtype == "str" else None)
            chunks = tuple(max(1, size) for size in values.shape)
            _create_array(group, kind, name, values.shape, chunks=chunks)[...] = values
        group.attrs.put(
            {"format": FORMAT, "kind": kind, "files": self._count_files(), **attributes}
        )
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Consolidated metadata|Object at")
            zarr.consolidate_metadata(self.path)


def _find_source(shards: Shards, name: str, rows: Any, shard: int) -> Store | None:
    """Return the store whose shard `shard` has the same size and exactly these `rows`, or None."""
    if not isinstance(rows[0], Row) or not (previous := rows[0].store.get_shards(name)):
        return None
    indices = [row.row_index if isinstance(row, Row) else -1 for row in rows]
    is_same = previous.size == shards.size and indices == [*previous.get_rows(shard)]
    return rows[0].store if is_same else None


def _encode_chunks(
    shards: Shards, name: str, rows: Any, position: int, round_index: int
) -> list[bytes]:
    """Return the chunks of `rows` for `round_index`, which is at `position` in array rows."""
    stored_rows = [row for row in rows if isinstance(row, Row)]
    previous = stored_rows[0].store.get_shards(name) if stored_rows else None
    copied = (
        previous.read_chunks([row.row_index for row in stored_rows], round_index)
        if previous
        else iter(())
    )
    return [
        next(copied)
        if isinstance(row, Row)
        else shards.encode_chunk(row[position] if shards.has_rounds else row)
        for row in rows
    ]


def _create_array(
    group: zarr.Group, kind: str, name: str, shape: Sequence[int], **layout: Any
) -> Any:
    array = STORES[kind][name]
    # The low bytes of quantized features are nearly constant; shuffling groups them together.
    shuffle_codec = BloscCodec(cname="zstd", clevel=1, shuffle="shuffle", typesize=2)
    return group.create_array(
        name,
        shape=tuple(shape),
        dtype=str if array.dtype == "str" else array.dtype,
        dimension_names=array.dimensions,
        attributes={"description": array.meaning},
        compressors=shuffle_codec if array.dtype == "float16" else ZstdCodec(level=3),
        chunk_key_encoding={"name": "default", "separator": "."},
        overwrite=True,
        **layout,
    )
