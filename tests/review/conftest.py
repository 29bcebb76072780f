import shutil

import pytest
from helpers import NAMES, generate_scene, save_image, start_server
from playwright.sync_api import sync_playwright

from pseudosal.stages import reproduce_stages

BROWSER = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)


@pytest.fixture(scope="session")
def reported_workspace(tmp_path_factory, make_workspace):
    """Return a shared workspace with a report and one skipped file. Its labels never change."""
    directory = tmp_path_factory.mktemp("review")
    for seed, name in enumerate(NAMES):
        save_image(directory / "photos" / name, generate_scene(seed)[0])
    (directory / "photos/empty.png").touch()
    root = make_workspace(
        directory / "work", directory / "photos", **{"detect.methods": ["mc", "rbd"]}
    )
    reproduce_stages(root, "report")
    return root


@pytest.fixture
def root(reported_workspace, tmp_path):
    ignore = shutil.ignore_patterns("index.html")
    previews = shutil.copytree(
        reported_workspace / "outputs/report", tmp_path / "previews", ignore=ignore
    )
    yield reported_workspace
    shutil.rmtree(reported_workspace / "corrections", ignore_errors=True)
    (reported_workspace / "review.json").unlink(missing_ok=True)
    (reported_workspace / "corrections.lock").unlink(missing_ok=True)
    # Dropping an image deletes its previews.
    shutil.copytree(previews, reported_workspace / "outputs/report", dirs_exist_ok=True)


@pytest.fixture
def workspace_copy(reported_workspace, tmp_path):
    return shutil.copytree(reported_workspace, tmp_path / "it's $(mine)", symlinks=True)


@pytest.fixture(scope="module")
def server_url(reported_workspace):
    with start_server(reported_workspace) as server_url:
        yield server_url


@pytest.fixture(scope="module")
def browser():
    assert BROWSER, "the review page's tests need Chromium on the PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER)
