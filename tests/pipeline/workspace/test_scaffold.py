import shutil

import pytest
from helpers import open_store, read_tree, run_cli, run_command, run_stages, set_params

from pseudosal.pipeline.workspace import Workspace


def test_init_preserves_edited_params(tmp_path, scenes):
    run_cli("init", tmp_path, "--images", scenes / "images")
    set_params(tmp_path, {"weed.mu": 0.1})
    before = read_tree(tmp_path)
    run_cli("init", tmp_path, "--images", scenes / "images")
    assert "Change it there" in run_cli("label", scenes / "masks", tmp_path, fails=True)
    assert "another recipe" in run_cli("init", tmp_path, "--recipe", "paper", fails=True)
    assert read_tree(tmp_path) == before


@pytest.mark.parametrize("name", ["outputs/masks/mine.png", "params.yaml", "dvc.yaml"])
def test_init_rejects_conflicting_files(tmp_path, name):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text("mine")
    assert "choose another directory" in run_cli("init", tmp_path, fails=True)
    assert read_tree(tmp_path) == {name: b"mine"}


def test_missing_or_empty_directory_reports_error(tmp_path):
    assert (
        run_cli("label", tmp_path / "gone", tmp_path / "w", fails=True)
        == f"Error: {tmp_path}/gone does not exist\n"
    )
    assert "there are no images in" in run_cli("label", tmp_path, tmp_path / "w", fails=True)
    assert "is not a workspace" in run_cli("fuse", cwd=tmp_path, fails=True)
    assert not any(tmp_path.iterdir())


def test_init_rejects_foreign_pipeline(tmp_path):
    (tmp_path / "dvc.yaml").write_text("stages: {mine: {cmd: ls, deps: [../work/.pseudosal]}}")
    assert "choose another directory" in run_cli("init", tmp_path, fails=True)


@pytest.mark.parametrize("name", [".dvcignore", ".gitignore"])
def test_init_appends_to_ignore_files(tmp_path, name):
    (tmp_path / name).write_text("secret")
    run_cli("init", tmp_path)
    initial_text = (tmp_path / name).read_text()
    run_cli("init", tmp_path)
    assert (initial_text.splitlines()[0], (tmp_path / name).read_text()) == ("secret", initial_text)


def test_git_ignores_images_inside_workspace(tmp_path, scenes):
    run_cli(
        "init", tmp_path, "--images", shutil.copytree(scenes / "images", tmp_path / "my [best] *")
    )
    assert run_command("git", "status", "--porcelain", cwd=tmp_path) == ""


def test_init_succeeds_with_commit_signing(tmp_path, monkeypatch):
    (tmp_path / ".gitconfig").write_text("[commit]\ngpgsign = true\n[user]\nsigningkey = ABC\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    run_cli("init", tmp_path / "work")
    assert "Start a pseudosal workspace" in run_command("git", "log", cwd=tmp_path / "work")


@pytest.mark.parametrize("moved", ["both", "the workspace"])
def test_workspace_is_relocatable(tmp_path, scenes, moved):
    shutil.copytree(scenes / "images", tmp_path / "old/photos")
    run_cli("init", tmp_path / "old/work", "--images", tmp_path / "old/photos")
    run_cli("scan", cwd=tmp_path / "old/work")
    assert str(tmp_path) not in (tmp_path / "old/work/params.yaml").read_text()
    if moved == "both":
        (tmp_path / "old").rename(tmp_path / "new")
    else:
        shutil.move(tmp_path / "old/work", tmp_path / "new/work")
    shutil.rmtree(tmp_path / "new/work/.pseudosal")
    shutil.copytree(scenes / "masks", tmp_path / "new/work/corrections")
    run_stages(tmp_path / "new/work", ["scan", "ingest"])
    assert len(Workspace(tmp_path / "new/work").corrected) == 8
    assert len(open_store(tmp_path / "new/work", "images").ids) == 8
