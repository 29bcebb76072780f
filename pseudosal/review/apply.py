"""The page's "Apply to the rest": rerun the pipeline, track progress, and find changed labels."""

import asyncio
import json
import sys
import time
from asyncio.subprocess import PIPE, Process
from dataclasses import dataclass, field

import numpy as np

from pseudosal.errors import PseudosalError
from pseudosal.kernels.base.arrays import resize_maps
from pseudosal.pipeline.workspace import Workspace
from pseudosal.storage.files import delete_directory, link_tree
from pseudosal.storage.store import Store, split_shards
from pseudosal.threshold import binarize

COMMAND = sys.executable, "-P", "-m", "pseudosal.review.apply_process"
MIN_CHANGE = 0.05  # The smallest reported 1 - IoU between a mask and its previous version.


@dataclass
class ApplyProgress:
    """The state of the latest run, which is sent to the page as JSON."""

    running: bool = False
    stage: str = ""
    fraction: float = 0  # The completed fraction of the current step.
    error: str = ""
    changed: dict[str, float] | None = None  # 1 - IoU of each changed mask.
    flipped: list[str] = field(default_factory=list)  # Images whose `keep` flag changed.


class ApplyRunner:
    """Runs the pipeline, one run at a time. `snapshot` holds the previous labels and overlays."""

    def __init__(self, workspace: Workspace) -> None:
        self.progress, self.snapshot = ApplyProgress(), workspace.private / "review" / "before"
        self._workspace = workspace
        self._start_time = self._end_time = 0.0  # Last successful run.
        self._idle_process: asyncio.Task[Process] | None = None

    def prestart_process(self) -> asyncio.Task[Process]:
        """Start the next run's process early, so it imports its libraries while the user draws."""
        self._idle_process = self._idle_process or asyncio.create_task(
            asyncio.create_subprocess_exec(
                *COMMAND, cwd=self._workspace.root, stdin=PIPE, stdout=PIPE
            )
        )
        return self._idle_process

    def get_cutoff_time(self, report_time: float) -> float:
        """Return the time up to which corrections are applied, for a report from `report_time`."""
        return self._start_time if report_time <= self._end_time else report_time

    def start_run(self) -> None:
        """Start a run, unless one is in progress."""
        if not self.progress.running:
            self.progress = ApplyProgress(running=True)
            self._task = asyncio.create_task(self._execute_run(self.progress))

    async def _execute_run(self, progress: ApplyProgress) -> None:
        start_time = time.time()
        try:
            await asyncio.to_thread(self._save_snapshot)
            process, self._idle_process = self.prestart_process(), None
            await _follow_events(await process, progress)
            self._start_time, self._end_time = start_time, time.time()
            progress.changed, progress.flipped = await asyncio.to_thread(self._compare_labels)
        except (PseudosalError, OSError) as error:
            progress.error = str(error)
        finally:
            progress.running = False

    def _save_snapshot(self) -> None:
        labels, report = self._workspace.get_store_path("fuse"), self._workspace.outputs / "report"
        delete_directory(self.snapshot)
        if labels.exists() and report.exists():  # A `dvc repro` that failed leaves neither.
            link_tree(labels, self.snapshot / labels.name)
            link_tree(report, self.snapshot / "report")

    def _compare_labels(self) -> tuple[dict[str, float], list[str]]:
        if not self.snapshot.exists():
            return {}, []
        new = Store(self._workspace.get_store_path("fuse"))
        old = Store(self.snapshot / new.path.name)
        images, old_rows, new_rows = np.intersect1d(old.ids, new.ids, return_indices=True)
        flipped = images[old.read("keep", old_rows) != new.read("keep", new_rows)].tolist()
        changed = {}
        for shard in split_shards(len(images)) if len(images) else []:
            after = new.read("label", new_rows[shard])
            before = resize_maps(old.read("label", old_rows[shard]), after.shape[-1])
            for image, a, b in zip(images[shard], binarize(before), binarize(after), strict=True):
                if (change := (a ^ b).sum() / max((a | b).sum(), 1)) >= MIN_CHANGE:
                    changed[str(image)] = round(float(change), 3)
        return changed, flipped


async def _follow_events(process: Process, progress: ApplyProgress) -> None:
    """Start the waiting process, and copy its events into `progress` until it exits."""
    assert process.stdin and process.stdout
    process.stdin.write(b"\n")
    process.stdin.close()
    async for line in process.stdout:
        vars(progress).update(json.loads(line))
    if status := await process.wait():
        raise PseudosalError(progress.error or f"it exited with status {status}: see the terminal")
