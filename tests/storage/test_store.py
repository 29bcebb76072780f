from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from helpers import read_tree
from hypothesis import given, settings
from hypothesis import strategies as st

from pseudosal import PseudosalError
from pseudosal.storage.schema import STORES
from pseudosal.storage.store import Row, Store

SIZES = {"image": 50, "round": 3, "source": 2, "y": 5, "x": 4, "channel": 3, "feature": 6}
READS = [
    *[("images", "pixels", ()), ("images", "alpha", ()), ("features", "features", ())],
    *[("refined", "maps", subindex) for subindex in [(), (0,), (-1,), (1, 1)]],
]


def make_filled_store(directory, kind):
    """Return a store where shard 1 has no file, shard 2 lacks a chunk and the last is partial."""
    store = Store(directory / f"{kind}.zarr")
    store.allocate_arrays(kind, SIZES)
    for name in filter(store.__contains__, STORES[kind]):
        values = np.random.default_rng(0).integers(0, 256, store[name].shape)
        values[4:9] = store[name].fill_value
        store.digests |= store.write(name, 0, values)
        np.testing.assert_array_equal(store[name][:], values)
    return store


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    return {
        kind: make_filled_store(tmp_path_factory.mktemp(kind), kind)
        for kind in {r[0] for r in READS}
    }


@pytest.mark.parametrize(("kind", "name", "subindex"), READS)
@given(rows=st.lists(st.integers(0, 49), min_size=1, max_size=20))
def test_read_matches_zarr(stores, kind, name, subindex, rows):
    store = stores[kind]
    expected = store[name][:][rows, *subindex]
    np.testing.assert_array_equal(
        store.read(name, np.array(rows), *subindex), expected, strict=True
    )
    np.testing.assert_array_equal(store.read(name, rows[0], *subindex), expected[0], strict=True)


@pytest.mark.parametrize("slice_end", [0, 10, -1])
def test_truncated_shard_error_names_shard(tmp_path, slice_end):
    store = make_filled_store(tmp_path, "images")
    shard = store.path / "pixels/c.0.0.0.0"
    shard.write_bytes(shard.read_bytes()[:slice_end])
    with pytest.raises(PseudosalError, match=r"c\.0\.0\.0\.0 is damaged"):
        store.read("pixels", 1)


def test_out_of_range_row_raises_index_error(stores):
    with pytest.raises(IndexError):
        stores["images"].read("pixels", 50)


def test_read_cost_is_independent_of_row_count(tmp_path):
    store = Store(tmp_path / "vast.zarr")
    store.allocate_arrays("detect", {"image": 10**12, "y": 2, "x": 2})
    assert store.read("saliency", np.array([-1, 5])).shape == (2, 2, 2)


@pytest.mark.parametrize(("kind", "name"), sorted({read[:2] for read in READS}))
@given(source_rows=st.lists(st.integers(-1, 49), min_size=50, max_size=50))
@settings(max_examples=8)
def test_copied_rows_match_written_values(stores, kind, name, source_rows):
    source = stores[kind]
    values = [source.read(name, row) for row in source_rows]
    rows = [
        value if row < 0 else Row(source, row)
        for row, value in zip(source_rows, values, strict=True)
    ]
    results = []
    for batch in values, rows:
        with TemporaryDirectory() as directory:
            store = Store(Path(directory))
            store.allocate_arrays(kind, SIZES)
            results.append((store.write(name, 0, batch), read_tree(store.path)))
    assert results[0] == results[1]


def test_write_links_only_unchanged_shards(stores, tmp_path):
    source, store = stores["images"], Store(tmp_path)
    store.allocate_arrays("images", SIZES)
    store.write("pixels", 0, [Row(source, row + (row > 12)) for row in range(16)])
    shards = [f"pixels/c.{shard}.0.0.0" for shard in (0, 3)]
    assert [(tmp_path / shard).samefile(source.path / shard) for shard in shards] == [True, False]


@pytest.mark.parametrize("count", [48, 49, 50, 52, 70])
def test_resized_store_is_identical_when_linked_or_written(stores, tmp_path, count):
    source, results = stores["images"], []
    values = source.read("pixels", np.arange(count) % 50)
    for rows in values, [*(Row(source, row) for row in range(50)), *values[50:]][:count]:
        store = Store(tmp_path / str(len(results)))
        store.allocate_arrays("images", SIZES | {"image": count})
        results.append((store.write("pixels", 0, rows), read_tree(store.path)))
    assert results[0] == results[1]
