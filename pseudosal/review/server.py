"""Serve the review page on the loopback interface, protected by a token."""

import asyncio
import hmac
import logging
import secrets
import socket
import subprocess
import threading
import webbrowser
from contextlib import suppress
from pathlib import Path
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from pseudosal.errors import PseudosalError
from pseudosal.evaluation.traces import LabelStores
from pseudosal.pipeline.workspace import Workspace
from pseudosal.pipeline.workspace.marks import MAX_REVIEW_BYTES
from pseudosal.review.apply import COMMAND
from pseudosal.review.routes import ReviewRoutes
from pseudosal.stages.report import compute_page_stamp
from pseudosal.storage.files import read_json, write_json, write_text

LOOPBACK = "127.0.0.1"
TIMEOUT_SECONDS = 30  # For receiving a request body.
HEADERS = {
    "Cache-Control": "no-cache",
    "Content-Security-Policy": "default-src 'self' data: 'unsafe-inline'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}

logger = logging.getLogger(__name__)


def serve_review(workspace: Workspace, port: int | None, browser: bool) -> None:
    """Print the page's URL, and serve it until the process is terminated."""
    listener, token = _create_listener(workspace, port), secrets.token_urlsafe(24)
    port = listener.getsockname()[1]
    if not _is_report_current(workspace):
        logger.info("The report is out of date, so it is made first")
        run = subprocess.run(COMMAND, input=b"\n", cwd=workspace.root, stdout=subprocess.DEVNULL)
        if run.returncode:
            raise PseudosalError("the report could not be made")
    app = web.Application(middlewares=[_make_guard(port, token)], client_max_size=MAX_REVIEW_BYTES)
    app.add_routes(ReviewRoutes(workspace).get_routes())
    url = f"http://{LOOPBACK}:{port}/?token={token}"
    print(url, flush=True)
    logger.info("Your work is saved as you go. Ctrl-C stops the server.")
    if browser:  # In a thread, since a text-mode browser blocks until it is closed.
        redirect = _write_redirect(workspace, url).as_uri()
        threading.Thread(target=webbrowser.open, args=[redirect], daemon=True).start()
    web.run_app(app, sock=listener, print=None, access_log=None, handle_signals=False)


def _create_listener(workspace: Workspace, port: int | None) -> socket.socket:
    """Listen on `port`, or else on the previous one: browsers store unsaved work by origin."""
    directory = workspace.private / "review"
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    directory.chmod(0o700)
    path = directory / "address.json"
    previous: dict[str, Any] = read_json(path) if path.exists() else {"port": 0}
    try:
        listener = socket.create_server((LOOPBACK, previous["port"] if port is None else port))
    except OSError as error:
        if port is not None:
            raise PseudosalError(f"port {port} cannot be used: {error.strerror}") from error
        listener = socket.create_server((LOOPBACK, 0))
    write_json(path, {"port": listener.getsockname()[1]})
    return listener


def _write_redirect(workspace: Workspace, url: str) -> Path:
    """Write a private redirect to `url`, since any local user can read a browser's arguments."""
    path = workspace.private / "review" / "open.html"
    write_text(path, f'<!doctype html><meta http-equiv="refresh" content="0; url={url}">\n')
    path.chmod(0o600)
    return path


def _is_report_current(workspace: Workspace) -> bool:
    with suppress(PseudosalError, FileNotFoundError):
        page = (workspace.outputs / "report" / "index.html").read_bytes()
        return compute_page_stamp(LabelStores.from_workspace(workspace)).encode() in page
    return False


def _make_guard(port: int, token: str) -> Middleware:
    hosts = {f"{LOOPBACK}:{port}", f"localhost:{port}"}

    @web.middleware
    async def guard_request(request: web.Request, handler: Handler) -> web.StreamResponse:
        host = request.headers.get("Host")
        if host not in hosts or request.headers.get("Origin") not in (None, f"http://{host}"):
            raise web.HTTPForbidden(text="This server answers its own page only.")
        request_token = request.query.get("token", "")
        if not (request_token.isascii() and hmac.compare_digest(request_token, token)):
            raise web.HTTPForbidden(text="Open the address that `pseudosal review` printed.")
        try:
            await asyncio.wait_for(request.read(), TIMEOUT_SECONDS)
            response = await handler(request)
        except TimeoutError as error:
            raise web.HTTPRequestTimeout from error
        except PseudosalError as error:
            raise web.HTTPBadRequest(text=str(error)) from error
        except OSError as error:
            raise web.HTTPInternalServerError(text=str(error)) from error
        response.headers.update(HEADERS)
        return response

    return guard_request
