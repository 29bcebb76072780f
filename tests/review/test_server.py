"""Test request validation in the review server."""

import http.client
import io
import json
import os
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from helpers import run_cli, start_server
from PIL import Image

from pseudosal.export.previews import get_preview_name


def request_status(server_url, method="GET", path="/", body=None, token=True, **headers):
    parts = urlsplit(server_url)
    connection = http.client.HTTPConnection(parts.netloc, timeout=20)
    query = f"{'&' if '?' in path else '?'}{parts.query}" if token else ""
    connection.request(method, path + query, body, headers)
    with connection.getresponse() as response:
        return response.status


@pytest.mark.parametrize(
    "request_options",
    [
        {"token": False},
        {"token": False, "query": "?token=guess"},
        {"token": False, "query": "?token=%C3%A9"},
        {"Host": "elsewhere.example"},
        {"Origin": "http://elsewhere.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ],
    ids=str,
)
def test_server_rejects_missing_token_or_foreign_origin(server_url, root, request_options):
    options, preview_name = dict(request_options), get_preview_name("00.png")
    query = options.pop("query", "")
    marks = {"format": 1, "marks": {"00.png": {"verdict": "drop", "outline": "0" * 256}}}
    for method, path, body in [
        ("GET", "/", None),
        ("GET", f"/overlays/{preview_name}.jpg", None),
        ("POST", "/marks", json.dumps(marks)),
    ]:
        assert request_status(server_url, method, path + query, body, **options) == 403
        assert not (root / "review.json").exists()
        assert request_status(server_url, method, path, body) in (200, 204)


def test_server_rejects_unauthorized_browser(browser, server_url):
    with browser.new_context() as context:
        page = context.new_page()
        page.set_content(
            f'<form method="post" action="{server_url.replace("/?", "/marks?")}"><button>'
        )
        with page.expect_navigation() as navigation:
            page.get_by_role("button").click()
        assert navigation.value.status == 403
        assert page.goto(server_url.partition("?")[0]).status == 403


@pytest.mark.parametrize(
    ("method", "path", "body", "status"),
    [
        ("PUT", "/masks/{}", b"not a picture", 400),
        ("PUT", "/masks/0123456789abcdef", b"", 404),
        ("GET", "/regions/{}?x=nan&y=0&reach=0", None, 400),
        ("GET", "/regions/{}?x=0", None, 400),
        ("GET", "/overlays/..%2F..%2F..%2Fparams.yaml", None, 404),
        ("POST", "/marks", b"[]", 400),
    ],
)
def test_bad_request_is_rejected_without_writes(server_url, root, method, path, body, status):
    assert (
        request_status(server_url, method, path.format(get_preview_name("00.png")), body) == status
    )
    assert not (root / "corrections").exists()
    assert not (root / "review.json").exists()


def test_oversized_request_is_rejected(server_url):
    assert request_status(server_url, "POST", "/marks", bytes(50_000_001)) == 413
    stream = io.BytesIO()
    Image.new("1", (8000, 8000)).save(stream, "PNG", transparency=0)
    assert (
        request_status(server_url, "PUT", f"/masks/{get_preview_name('00.png')}", stream.getvalue())
        == 400
    )


def test_token_is_unique_and_absent_from_browser_command(
    browser, workspace_copy, tmp_path, monkeypatch
):
    recorder = tmp_path / "browser"
    os.mkfifo(tmp_path / "arguments")
    recorder.write_text(f'#!/bin/sh\necho "$@" > {tmp_path}/arguments\n')
    recorder.chmod(0o755)
    monkeypatch.setenv("BROWSER", str(recorder))
    with start_server(workspace_copy) as first:
        assert request_status(first) == 200
    with (
        start_server(workspace_copy, open_browser=True) as second,
        browser.new_context() as context,
    ):
        assert urlsplit(first).port == urlsplit(second).port
        assert request_status(first) == 403
        argument = (tmp_path / "arguments").read_text().strip()
        assert urlsplit(second).query.removeprefix("token=") not in argument
        assert Path(unquote(urlsplit(argument).path)).stat().st_mode & 0o077 == 0
        page = context.new_page()
        page.goto(argument)
        page.locator("#gallery button").first.wait_for()


def test_port_conflict_reports_port(server_url, root):
    port = urlsplit(server_url).port
    assert f"port {port} cannot be used" in run_cli("review", "--port", port, cwd=root, fails=True)
