"""Imports run one way, and each stage depends on exactly the code that it uses."""

import ast

import pytest
from helpers import ROOT

from pseudosal.pipeline.code_dependencies import list_code
from pseudosal.pipeline.workspace.upgrade import compute_stamp, render_templates

PACKAGE = ROOT / "pseudosal"
UPPER_LAYERS = "api review stages refinement training export inference evaluation pipeline".split()  # noqa: SIM905
BOTTOM_LAYERS = ["models", "kernels", "storage"]
LEAF_MODULES = {"caches", "errors", "outcomes", "plugins", "threshold"}


def list_imports(directory):
    nodes = [n for path in directory.rglob("*.py") for n in ast.walk(ast.parse(path.read_text()))]
    modules = [alias.name for n in nodes if isinstance(n, ast.Import) for alias in n.names]
    assert not [name for name in modules if name.startswith("pseudosal")], "use `from ... import`"
    modules += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    return [name.split(".") for name in modules]


def list_imported_layers(directory):
    return {name[1] for name in list_imports(directory) if name[0] == "pseudosal"} - LEAF_MODULES


@pytest.mark.parametrize("layer", UPPER_LAYERS)
def test_layer_imports_only_lower_layers(layer):
    allowed = {*UPPER_LAYERS[UPPER_LAYERS.index(layer) :], *BOTTOM_LAYERS}
    assert list_imported_layers(PACKAGE / layer) <= allowed


@pytest.mark.parametrize("layer", BOTTOM_LAYERS)
def test_bottom_layer_is_independent(layer):
    assert list_imported_layers(PACKAGE / layer) == {layer}
    forbidden = {"dask", "distributed", "dvc", "click", "torch" * (layer != "models")}
    assert not forbidden & {name[0] for name in list_imports(PACKAGE / layer)}


def test_workspace_does_not_import_execution():
    assert not [
        name for name in list_imports(PACKAGE / "pipeline/workspace") if "execution" in name
    ]


def test_only_adapter_imports_dvc():
    importers = [path.name for path in PACKAGE.rglob("*.py") if "from dvc" in path.read_text()]
    assert importers == ["dvc_adapter.py"]


@pytest.mark.parametrize(
    ("address", "used", "unused"),
    [
        ("detect@mc", "kernels/graphs/slic.py", "kernels/detectors/rbd.py"),
        ("detect@mc", "kernels/graphs/regions.py", "pipeline/progress.py"),
        ("refine", "refinement/mva.py", "kernels/metrics.py"),
        ("export", "pretrained/model.safetensors", "training/loop.py"),
        ("export", "storage/formats/yolo.py", "review/page/page.js"),
        ("report", "review/page/index.html", "models/backbones.py"),
        ("test@rmmdf", "models/networks/rmmdf.py", "models/capsules.py"),
    ],
)
def test_stage_lists_only_its_code(address, used, unused):
    assert (PACKAGE / unused).exists()
    assert (used in list_code(address), unused in list_code(address)) == (True, False)


@pytest.mark.parametrize("name", ["dvc.yaml", "run"])
def test_root_template_is_current_and_stamped(name):
    text = render_templates()[name]
    assert (ROOT / name).read_text() == text, "run `make generate`"
    assert f"# Version {compute_stamp(text)}." in text


def test_packages_have_max_twelve_modules():
    directories = {path.parent for path in PACKAGE.rglob("*.py")}
    assert [path for path in directories if len(list(path.glob("[!_]*.py"))) > 12] == []
