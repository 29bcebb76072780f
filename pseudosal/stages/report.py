"""Write the label review page, which opens as a local file or through `pseudosal review`."""

import base64
import gzip
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
from jinja2 import Environment, FileSystemLoader

from pseudosal.evaluation.traces import LabelStores
from pseudosal.export.previews import PreviewSource, get_preview_name
from pseudosal.outcomes import Reason
from pseudosal.pipeline.code_dependencies import compute_code_digest
from pseudosal.pipeline.disk_cache import Arrays
from pseudosal.pipeline.execution.job import start_job
from pseudosal.pipeline.workspace import Workspace
from pseudosal.pipeline.workspace.marks import MIN_OUTLINE_IOU, UNTRACKED, find_dropped
from pseudosal.plugins import PACKAGE
from pseudosal.storage.files import hash_values, publish_directory, read_json, write_text
from pseudosal.storage.images.writing import write_jpeg

TEMPLATES = PACKAGE / "review" / "page"
PANEL_SIZE = 132


def run_report(workspace: Workspace) -> None:
    """Write `outputs/report`."""
    stores = LabelStores.from_workspace(workspace)
    source = PreviewSource(workspace, stores.images)
    inputs = stores.images, stores.refined, stores.weeded, stores.labels
    with start_job(workspace, "report", workspace.params.export.model_dump(), inputs) as job:
        dropped = find_dropped(workspace.read_listing("review"))
        staging = job.scratch / "staging"
        job.map_shards(partial(_draw_rows, stores, source, dropped, staging), len(source.ids))
        write_text(staging / "index.html", render_page(workspace, stores))
        job.clear_progress()
        publish_directory(staging, workspace.outputs / "report")


def compute_page_stamp(stores: LabelStores) -> str:
    """Return the hash of the report code and the labels, which identifies an up-to-date page."""
    return hash_values(compute_code_digest("report"), stores.labels.attributes["digest"])


def _draw_rows(
    stores: LabelStores, source: PreviewSource, dropped: set[str], directory: Path, rows: np.ndarray
) -> Arrays:
    """Write the previews of `rows`. Reports are shared, so `dropped` images are omitted."""
    images = stores.images.read("pixels", rows)
    for row, trace, pixels in zip(rows, stores.read_traces(rows), images, strict=True):
        if source.ids[row] in dropped:
            continue
        name = f"{get_preview_name(source.ids[row])}.jpg"
        write_jpeg(directory / "overlays" / name, source.draw_overlay(row, source.read_mask(row)))
        write_jpeg(directory / "ways" / name, trace.draw_sheet(pixels, PANEL_SIZE), quality=50)
    return {}


def render_page(workspace: Workspace, stores: LabelStores) -> str:
    """Return the contents of `index.html`."""
    metrics_path = workspace.outputs / "metrics.json"
    metrics = read_json(metrics_path) if metrics_path.exists() else {}
    verdict = metrics.get("verdict", {})
    # Browsers block module imports from file:// URLs, so the modules become data URLs.
    modules = {
        path.stem: f"data:text/javascript,{quote(path.read_bytes())}//%23 sourceURL={path.name}"
        for path in sorted(TEMPLATES.glob("*.js"))
    }
    templates = Environment(loader=FileSystemLoader(TEMPLATES), autoescape=True)
    return templates.get_template("index.html").render(
        stamp=compute_page_stamp(stores),
        verdict=verdict,
        mu=stores.weeded.attributes["parameters"]["mu"],
        sweep=_count_kept_by_mu(stores),
        masks=metrics.get("masks"),
        scores={step: values for step, values in metrics.items() if "iou" in values},
        modules=modules,
        data=_build_page_data(workspace, stores) | {"suggested": verdict.get("correct_next", [])},
    )


def _count_kept_by_mu(stores: LabelStores) -> dict[float, int]:
    keep, reasons, ratios = map(stores.weeded.read, ("keep", "reason", "ratio"))
    by_rule = (reasons == Reason.NONE) | (reasons == Reason.INCONSISTENT)
    values = {*(tenth / 10 for tenth in range(10)), stores.weeded.attributes["parameters"]["mu"]}
    return {mu: int(np.where(by_rule, ratios >= mu, keep).sum()) for mu in sorted(values)}


def _build_page_data(workspace: Workspace, stores: LabelStores) -> dict[str, Any]:
    """Return the page's data as columns, with compressed outlines, so large pages load quickly."""
    images, weeded, labels = stores.images, stores.weeded, stores.labels
    bits = b"".join(map(bytes.fromhex, weeded["outline"][...]))
    outlines, ids = gzip.compress(bits, compresslevel=6, mtime=0), images.ids
    return {
        "image": ids,
        **{name: weeded.read(name).tolist() for name in ("keep", "reason", "review")},
        "route": labels.read("route").tolist(),
        "picture": "".join(map(get_preview_name, ids)),
        "confidence": labels.read("confidence").astype(float).round(4).tolist(),
        "outlines": base64.b64encode(outlines).decode(),
        "skipped": list(zip(images.read("skipped"), images.read("skipped_reason"), strict=True)),
        "marks": workspace.read_listing("review"),
        "leastOverlap": MIN_OUTLINE_IOU,
        "untracked": UNTRACKED,
    }
