"""Run the manual's `sh` and `python` blocks in order on sample images."""

import doctest
import os
import re
import shutil
import sys
from pathlib import Path

import pytest
import skimage
from helpers import BIN, ROOT, find_free_port, read_manifest, run_cli, run_command, set_params

import pseudosal
from pseudosal.storage.files import write_text

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "pseudosal/pretrained/README.md"]
GIT_IDENTITY = {
    f"GIT_{role}_{key}": value
    for role in ("AUTHOR", "COMMITTER")
    for key, value in {"NAME": "A User", "EMAIL": "user@localhost"}.items()
}

LOCAL_SUBSTITUTIONS = {"ib0": "lo" if sys.platform == "linux" else "lo0", "jobs=8": "jobs=1"}
FAKE_SLURM_SCRIPTS = {
    "sbatch": 'set -m; bash -c "$(cat "$1")" >job.log 2>&1 & echo "Submitted batch job $!"',
    "scancel": "kill -- -$1",
}


def run_page(name, cwd, languages="sh|python"):
    text = (ROOT / name).read_text()
    for original, replacement in (LOCAL_SUBSTITUTIONS | {"8786": str(find_free_port())}).items():
        text = text.replace(original, replacement)
    blocks, output = re.findall(rf"```({languages})\n(.*?)```", text, re.DOTALL), ""
    assert blocks
    for language, code in blocks:
        cleanup_trap = "trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n"
        command = (
            ["bash", "-ec", cleanup_trap + code]
            if language == "sh"
            else [sys.executable, "-c", code]
        )
        output += run_command(
            *command, cwd=cwd, PATH=f"{cwd}/bin:{BIN}:{os.defpath}", **GIT_IDENTITY
        )
    return output


def test_manual_commands_run(tmp_path, tiny_params):
    image_directory, root = tmp_path / "photos", tmp_path / "work"
    image_directory.mkdir()
    for name in "astronaut.png", "coffee.png", "rocket.jpg":
        shutil.copy(Path(skimage.__file__).parent / "data" / name, image_directory)
    run_cli("init", root, "--images", image_directory)  # Allows short, offline training.
    set_params(root, {key: value for key, value in tiny_params.items() if "train." in key})
    run_page("README.md", tmp_path)
    assert (root / "outputs/models/rmmdf/model.safetensors").exists()
    run_page("docs/your-data.md", tmp_path)
    run_page("docs/networks.md", tmp_path)
    run_page("docs/exports.md", tmp_path)
    assert len(list(tmp_path.glob("catalogue/*.png"))) == 3
    assert len(read_manifest(root)) == len(list(root.glob("predicted/*.png"))) == 3
    run_page("docs/inspecting.md", root)
    assert (root / "way.png").exists()
    set_params(root, {"fuse.iterations": 1})
    assert "Receive client connection" in run_page("docs/clusters.md", root, "sh")
    for name, script in FAKE_SLURM_SCRIPTS.items():
        write_text(root / "bin" / name, f"#!/bin/bash\n{script}\n")
        (root / "bin" / name).chmod(0o755)
    set_params(root, {"fuse.iterations": 2})
    assert "Running stage 'report'" in run_page("docs/clusters.md", root, "python")
    assert "Registered to" in (root / "job.log").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_relative_links_resolve(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("name", sorted(set(pseudosal.__all__) - {"PseudosalError"}))
def test_public_docstring_example_runs(name, labeled_workspace, tmp_path, monkeypatch):
    (tmp_path / "work").symlink_to(labeled_workspace)
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestFinder(recurse=False).find(getattr(pseudosal, name))[0]
    failed, attempted = doctest.DocTestRunner().run(example)
    assert (failed, attempted > 0) == (0, True)
