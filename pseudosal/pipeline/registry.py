"""The stage registry. The commands, `dvc.yaml` and the cache keys derive from `STAGES`."""

from dataclasses import dataclass

from pseudosal.plugins import DETECTORS, NETWORKS, list_plugins


@dataclass(frozen=True)
class Stage:
    """A DVC stage, implemented by `run_<name>` in `pseudosal/stages/<name>.py`.

    A stage with `items` runs once per item, under an address such as `detect@mc`. In any field,
    `${item}` is a placeholder for the item.
    """

    name: str
    summary: str
    params: tuple[str, ...] = ()  # Groups or keys of `params.yaml`.
    stores: tuple[str, ...] = ()  # The stages whose stores it reads.
    listings: tuple[str, ...] = ()  # The listings of `scan` that it reads.
    inputs: tuple[str, ...] = ()  # Other paths that it reads.
    store: str = ""  # The path of its output, relative to `stores/`.
    outputs: tuple[str, ...] = ()
    metrics: tuple[str, ...] = ()
    persist: bool = False  # If true, DVC neither deletes the outputs first nor uses its run cache.
    resources: tuple[str, ...] = ()  # Glob patterns of package files that it uses without `import`.
    items: tuple[str, ...] = ()
    items_param: str = ""  # The parameter that selects among `items`. If empty, all run.


LISTINGS = "images", "masks", "maps", "corrections", "review", "test"
_PRETRAINED = "pretrained/config.json", "pretrained/*.safetensors", "models/networks/bcnet.py"
_STAGES = (
    Stage(
        "scan",
        "List the images, masks, corrections, review marks, weights and code",
        outputs=(
            *(f"listings/{name}.json" for name in LISTINGS),
            "listings/weights",
            "listings/code",
        ),
        persist=True,  # A failed scan leaves the previous listings.
    ),
    Stage(
        "ingest",
        "Decode each image and resize it to a square",
        params=("ingest",),
        listings=("images",),
        store="images.zarr",
    ),
    Stage(
        "detect",
        "Run one handcrafted saliency detector",
        stores=("ingest",),
        store="detect/${item}.zarr",
        resources=("kernels/detectors/${item}.py",),
        items=tuple(list_plugins(DETECTORS)),
        items_param="detect.methods",
    ),
    Stage(
        "embed",
        "Compute the frozen backbone's features",
        params=("embed",),
        stores=("ingest",),
        listings=("weights/embed",),
        store="features.zarr",
    ),
    Stage(
        "refine",
        "Refine each source's maps, and learn from corrections",
        params=("refine", "detect"),
        stores=("ingest", "embed"),
        listings=("maps", "corrections", "weights/refine"),
        inputs=("stores/detect",),
        store="refined.zarr",
        resources=_PRETRAINED,
    ),
    Stage(
        "weed",
        "Estimate each label's confidence, and keep or reject it",
        params=("weed", "fuse"),
        stores=("ingest", "refine"),
        listings=("review",),
        store="consistency.zarr",
    ),
    Stage(
        "fuse",
        "Fuse the refined maps into labels",
        params=("fuse",),
        stores=("ingest", "refine", "weed"),
        store="labels.zarr",
    ),
    Stage(
        "export",
        "Write the masks at each image's original size",
        params=("export", "refine.head_start", "refine.pretrained_weights"),
        stores=("ingest", "weed", "fuse"),
        listings=("corrections", "weights/embed", "weights/refine", "weights/export"),
        store="export",
        persist=True,  # A result restored from the run cache would not be copied to `outputs/`.
        resources=(*_PRETRAINED, "storage/formats/*.py"),
    ),
    Stage(
        "evaluate",
        "Summarize the labels, and score every step against true masks",
        params=("scan",),
        stores=("refine", "fuse", "export"),
        listings=("masks",),
        outputs=("outputs/plots", "outputs/metrics.json"),
        metrics=("outputs/summary.json",),
    ),
    Stage(
        "report",
        "Write the review page",
        stores=("ingest", "refine", "weed", "fuse", "export"),
        listings=("review",),
        inputs=("outputs/metrics.json",),
        outputs=("outputs/report",),
        resources=("review/page/*.*",),
    ),
    Stage(
        "train",
        "Train one network on the kept labels",
        params=("train.${item}", "refine.head_start", "refine.pretrained_weights"),
        stores=("ingest", "embed", "refine", "fuse"),
        listings=("weights/${item}", "weights/refine", "corrections"),
        outputs=("outputs/models/${item}",),
        persist=True,  # An interrupted training leaves the previous model.
        resources=(*_PRETRAINED, "models/networks/${item}.py"),
        items=tuple(list_plugins(NETWORKS)),
    ),
    Stage(
        "test",
        "Score one network on the test images",
        params=("scan",),
        listings=("test", "corrections"),
        inputs=("outputs/models/${item}",),
        outputs=("outputs/tests/${item}.csv", "outputs/tests/${item}.json"),
        metrics=("outputs/tests/${item}-summary.json",),
        resources=("models/networks/${item}.py",),
        items=tuple(list_plugins(NETWORKS)),
    ),
)
STAGES = {stage.name: stage for stage in _STAGES}


def expand_field(address: str, field: str) -> list[str]:
    """Return `field` of the stage at `address` (e.g. `train@bcnet`), with `${item}` substituted."""
    name, _, item = address.partition("@")
    value = getattr(STAGES[name], field)
    return [
        text.replace("${item}", item) for text in ([value] if isinstance(value, str) else value)
    ]
