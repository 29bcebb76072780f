"""The layout of a workspace: a directory with `dvc.yaml` and `params.yaml`."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from pseudosal.errors import PseudosalError
from pseudosal.pipeline.config.loading import load_params
from pseudosal.pipeline.registry import STAGES, expand_field
from pseudosal.plugins import PRETRAINED_DIRECTORY
from pseudosal.storage.directories import CORRECTIONS, WORKSPACE_MARKER
from pseudosal.storage.files import hash_file, hash_values, read_json, write_json
from pseudosal.storage.store import Store

logger = logging.getLogger(__name__)


class Workspace:
    """The paths and parameters of one workspace."""

    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        if not (self.root / "params.yaml").is_file():
            raise PseudosalError(f"{self.root} is not a workspace: make one with `pseudosal init`")
        self.params = load_params(self.root / "params.yaml")
        self.private = self.root / WORKSPACE_MARKER
        self.cache = self.private / "cache"
        self.outputs = self.root / "outputs"
        # `dvc exp run --temp` works in a copy under `.dvc`, which has only what Git tracks.
        self.home = Path(str(self.root).partition("/.dvc/tmp/")[0])
        self.review_path = self.home / "review.json"
        self.corrections = self.home / CORRECTIONS
        self.export_path = self.get_store_path("export")
        self.origin_path = self.home / "listings" / "origin.json"

    def resolve_location(self, location: str) -> Path:
        """Resolve a `params.yaml` path against the workspace, or its old location if it moved."""
        bases = [self.home]
        if self.origin_path.exists():
            bases.append(Path(read_json(self.origin_path)))
        # Do not resolve symlinks: in the Hugging Face cache, only the link has the file suffix.
        paths = [Path(os.path.normpath(base / Path(location).expanduser())) for base in bases]
        return next(filter(Path.exists, paths), paths[0])

    def record_origin(self) -> None:
        """Record the workspace path as the base of `scan.images`, if that resolves from it."""
        if (self.home / Path(self.params.scan.images or "").expanduser()).exists():
            write_json(self.origin_path, str(self.home))
        else:
            logger.info(
                f"scan.images resolves from the old workspace path to {self.image_directory}"
            )

    def locate_weights(self, location: str | None) -> Path | bool:
        """Return the path of the weights at `location`, or True (published weights) if unset."""
        return self.resolve_location(location) if location else True

    @property
    def pretrained_directory(self) -> Path | None:
        """The directory of the pretrained model that the stages start from, if they use one."""
        params = self.params.refine
        if not params.head_start:
            return None
        location = params.pretrained_weights
        return self.resolve_location(location).parent if location else PRETRAINED_DIRECTORY

    def read_weights_digests(self, consumer: str) -> dict[str, str]:
        """Return the digests of the local weights that `consumer`, a stage or network, reads."""
        return self.read_listing(f"weights/{consumer}")

    @property
    def image_directory(self) -> Path:
        """The directory of the images to label."""
        images = self.params.scan.images
        return self.resolve_location(images) if images else self.private / "samples"

    @property
    def input_directories(self) -> dict[str, Path]:
        """The user's input directories, by their key under `scan`."""
        scan = self.params.scan
        locations = scan.model_dump(exclude={"maps", "mask_background"}) | {
            f"maps.{k}": v for k, v in scan.maps.items()
        }
        directories = {
            key: self.resolve_location(location) for key, location in locations.items() if location
        }
        return directories | {"images": self.image_directory}

    def get_listing_path(self, name: str) -> Path:
        """Return the path where `scan` writes the listing `name`."""
        return self.root / "listings" / f"{name}.json"

    def read_listing(self, name: str) -> Any:
        """Return the listing `name` from the last `scan`."""
        if not self.get_listing_path(name).exists():
            raise PseudosalError("the files have not been listed yet: run `dvc repro scan`")
        return read_json(self.get_listing_path(name))

    @property
    def corrected(self) -> dict[str, list[Any]]:
        """The listed corrections, by image id."""
        return self.read_listing("corrections")

    def get_store_path(self, stage: str) -> Path:
        """Return the path of the store that `stage`, such as `fuse` or `detect@mc`, writes."""
        return self.root / "stores" / expand_field(stage, "store")[0]

    def open_store(self, stage: str) -> Store:
        """Open the store of `stage`. Raise if it was not built from the current input stores."""
        return self._open_verified_store(stage, {})

    def _open_verified_store(self, stage: str, digests: dict[str, str | None]) -> Store:
        """Open a store and verify its inputs recursively. `digests` caches those verified."""
        store = Store.open(self.get_store_path(stage), stage)
        for source, digest in store.attributes["inputs"].items():
            if source not in digests:
                digests[source] = self._get_current_digest(source, digests)
            if digests[source] not in (None, digest):
                raise PseudosalError(
                    f"{store.path} comes from another run than the output of {source}: "
                    f"run `dvc repro {stage}`"
                )
        return store

    def _get_current_digest(self, stage: str, digests: dict[str, str | None]) -> str | None:
        """Return the output digest of `stage`, or None if absent (after a partial `dvc pull`)."""
        if stage == "scan":
            path = self.get_listing_path("images")
            return _hash_listing(path, hash_file(path)) if path.exists() else None
        if stage.partition("@")[0] not in STAGES or not self.get_store_path(stage).exists():
            return None
        return self._open_verified_store(stage, digests).attributes["digest"]

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Hold the exclusive workspace lock. The OS releases it if the process dies."""
        lock = FileLock(self.private / "lock")
        try:
            lock.acquire(timeout=0)
        except Timeout:
            logger.info("Waiting for another run in this workspace to finish")
            lock.acquire()
        try:
            yield
        finally:
            lock.release()


@lru_cache(maxsize=1)
def _hash_listing(path: Path, file_digest: str) -> str:
    """Return a listing's digest. It is slow to parse, so this is cached by `file_digest`."""
    return hash_values(read_json(path))
