import pytest
from helpers import ROOT, run_cli

from pseudosal.pipeline.config import migration
from pseudosal.pipeline.config.loading import load_params
from pseudosal.pipeline.config.params import FORMAT, Params
from pseudosal.pipeline.config.recipes import RECIPES

FORMER_DEFAULTS = {
    "fuse.theta": 0.5,
    "fuse.iterations": 7,
    "fuse.sharpen": 2,
    "embed.blocks": [3, 4],
}
OLD_PARAMS = f"""\
format: {FORMAT - 1}
scan:
  images: 'photos'  # from the spring survey
embed:
  blocks:
    - 3
    - 4
fuse:
    # Tried 9, which was worse.
    iterations: 5   # mine
    sharpen: 4   # also mine
    theta: 0.50   # left alone

# The end of my notes.
"""


@pytest.fixture
def params_path(tmp_path, monkeypatch):
    monkeypatch.setitem(migration.FORMER_DEFAULTS, FORMAT - 1, FORMER_DEFAULTS)
    return tmp_path / "params.yaml"


@pytest.mark.parametrize("newline", ["\n", "\r\n"], ids=["LF", "CRLF"])
def test_migration_updates_defaults_and_preserves_overrides(params_path, newline):
    params_path.write_text(OLD_PARAMS, newline=newline)
    expected = {"scan": {"images": "photos"}, "fuse": {"iterations": 5}}
    assert load_params(params_path) == Params.model_validate(expected)


def test_migration_preserves_text_and_adds_commented_keys(params_path):
    params_path.write_text(OLD_PARAMS)
    lines = migration.migrate_params(params_path).decode().splitlines()
    assert {
        "  images: 'photos'  # from the spring survey",
        "    # Tried 9, which was worse.",
        "    iterations: 5   # mine",
        "    # retired: sharpen: 4   # also mine",
        "    theta: 0.625   # left alone",
        '    route: "dynamic"          # fusion method: dynamic, union or criterion',
        "# The end of my notes.",
    } <= set(lines)


def test_former_default_set_after_migration_persists(params_path):
    params_path.write_text(OLD_PARAMS)
    params_path.write_bytes(
        migration.migrate_params(params_path).replace(b"theta: 0.625", b"theta: 0.5")
    )
    assert load_params(params_path).fuse.theta == 0.5


def test_migration_uses_paper_recipe_for_new_keys(params_path):
    paper = Params.model_validate(RECIPES["paper"])
    text = paper.render_yaml().replace(f"format: {FORMAT}", f"format: {FORMAT - 1}")
    params_path.write_text(text.replace("  grid:", "  # grid:"))
    assert load_params(params_path) == paper


@pytest.mark.parametrize(("weights", "depth"), [("null", 50), ("mine.safetensors", 18)])
def test_migration_preserves_backbone_with_custom_weights(tmp_path, weights, depth):
    text, params_path = (
        (ROOT / "tests/released/format-2.yaml").read_text(),
        tmp_path / "params.yaml",
    )
    params_path.write_text(text.replace("resnet_weights: null", f"resnet_weights: {weights}"))
    assert load_params(params_path).train.rmmdf.resnet == f"resnet{depth}.a1_in1k"


def test_newer_format_is_rejected(params_path):
    params_path.write_text(f"format: {FORMAT + 1}")
    assert "upgrade pseudosal" in run_cli("scan", cwd=params_path.parent, fails=True)
