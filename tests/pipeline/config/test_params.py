import pytest
from helpers import ROOT, run_cli, set_params

from pseudosal.errors import PseudosalError
from pseudosal.pipeline.config.loading import load_params
from pseudosal.pipeline.config.params import Params
from pseudosal.pipeline.config.recipes import RECIPES

DEFAULT_YAML = Params().render_yaml()


def load_text(tmp_path, text, encoding="utf-8"):
    (tmp_path / "params.yaml").write_bytes(text.encode(encoding))
    return load_params(tmp_path / "params.yaml")


def test_repository_params_match_default_recipe():
    assert (ROOT / "params.yaml").read_text() == DEFAULT_YAML


@pytest.mark.parametrize("recipe", RECIPES)
def test_recipe_round_trips(tmp_path, recipe):
    params = Params.model_validate(RECIPES[recipe] | {"scan": {"images": 'it\'s "é" # $x: y'}})
    assert load_text(tmp_path, params.render_yaml()) == params


@pytest.mark.parametrize(
    "text",
    [
        DEFAULT_YAML.replace("\n", "\r\n"),
        "\ufeff" + DEFAULT_YAML,
        DEFAULT_YAML.replace("0.002", "2e-3"),
    ],
    ids=["CRLF", "BOM", "2e-3"],
)
def test_loader_accepts_text_variants(tmp_path, text):
    assert text != DEFAULT_YAML
    assert load_text(tmp_path, text) == Params()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("fuse:\n  thetta: 1", r"fuse.thetta: no such key; did you mean fuse.theta\?"),
        ("weed:\n  mu: 40", "weed.mu: .* less than or equal to 1, not 40"),
        ("weed:\n  mu: 0,4", "weed.mu: .* number"),
        ("weed:\n  mu: 0.1\n  mu: 0.2", "duplicate key"),
        ("", "is empty or cut off"),
        (DEFAULT_YAML[:30], "is empty or cut off"),
        ("weed:\n  mu: 0.1", "has no scan.images"),
        ("embed:\n  size: 300", "embed.size must be a multiple of the backbone's patch, 14"),
        ("weed:\n  mu:\xa00.1\n  binarise: true", "no-break space"),
        ("weed: 3", "weed: should be a group"),
        ("detect: {methods: []}\nrefine: {attention: false}", "2 to 10 sources"),
        ("embed:\n  backbone: other", "refine.head_start needs"),
    ],
)
def test_invalid_params_report_cause(tmp_path, text, message):
    with pytest.raises(PseudosalError, match=message):
        load_text(tmp_path, text)


def test_invalid_train_params_fail_scan(workspace):
    set_params(workspace, {"train.rmmdf.size": 100})
    assert "train.rmmdf.size" in run_cli("scan", cwd=workspace, fails=True)
