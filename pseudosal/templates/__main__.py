"""`make generate`: write the repository's `dvc.yaml` and `params.yaml` from their declarations."""

from pathlib import Path

from pseudosal.pipeline.config.params import Params
from pseudosal.pipeline.workspace.upgrade import render_templates

if __name__ == "__main__":
    Path("dvc.yaml").write_text(render_templates()["dvc.yaml"])
    Path("params.yaml").write_text(Params().render_yaml())
