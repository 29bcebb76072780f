"""The HTTP routes of the review server."""

import asyncio
from dataclasses import asdict
from pathlib import Path
from typing import Any

from aiohttp import web

from pseudosal.pipeline.workspace import Workspace
from pseudosal.pipeline.workspace.marks import parse_marks
from pseudosal.review.apply import ApplyRunner
from pseudosal.review.corrections import get_file_version
from pseudosal.review.marks import load_saved_marks, merge_marks
from pseudosal.review.previews import Previews
from pseudosal.storage.files import hash_file, hash_values

_PREVIEW = "{preview:[0-9a-f]{16}}"  # URLs never contain file names.


class ReviewRoutes:
    """The request handlers for one workspace, shared by any number of browser tabs."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._runner = workspace, ApplyRunner(workspace)
        self._index = workspace.outputs / "report" / "index.html"
        self._state_lock = asyncio.Lock()
        self._open_report()
        self._previews.render_region(
            0, 0.5, 0.5, 0.5
        )  # Load the compiled kernels before any click.

    def get_routes(self) -> list[web.RouteDef]:
        """Return each URL path with its handler."""
        return [
            web.get("/", self._get_page),
            web.get("/state", self._get_state),
            web.get(f"/{{kind:overlays|ways|before}}/{_PREVIEW}.jpg", self._get_preview),
            web.get(f"/corrected/{_PREVIEW}.jpg", self._get_overlay),
            web.get(f"/photographs/{_PREVIEW}", self._get_image),
            web.get(f"/regions/{_PREVIEW}", self._get_region),
            web.get(f"/masks/{_PREVIEW}", self._get_mask),
            web.put(f"/masks/{_PREVIEW}", self._save_mask),
            web.delete(f"/masks/{_PREVIEW}", self._remove_mask),
            web.post("/marks", self._save_marks),
            web.post("/apply", self._start_apply),
        ]

    async def _get_page(self, request: web.Request) -> web.StreamResponse:
        return web.FileResponse(self._index)

    async def _get_state(self, request: web.Request) -> web.Response:
        """Return the page's mutable state, or status 204 if its revision equals `since`."""
        async with self._state_lock:
            state = await asyncio.to_thread(self._collect_state)
        revision = hash_values(state, get_file_version(self._workspace.review_path))
        if revision == request.query.get("since"):
            return web.Response(status=204)
        marks = await asyncio.to_thread(load_saved_marks, self._workspace)
        return web.json_response(state | {"revision": revision, "marks": marks})

    async def _get_preview(self, request: web.Request) -> web.StreamResponse:
        name = request.match_info["kind"]
        directory = (
            self._runner.snapshot / "report/overlays"
            if name == "before"
            else self._index.parent / name
        )
        if (path := directory / f"{request.match_info['preview']}.jpg").exists():
            return web.FileResponse(path)
        draw = self._previews.draw_trace if name == "ways" else self._previews.render_overlay
        jpeg = await asyncio.to_thread(draw, self._find_row(request))  # A dropped image.
        return web.Response(body=jpeg, content_type="image/jpeg")

    async def _get_overlay(self, request: web.Request) -> web.Response:
        jpeg = await asyncio.to_thread(self._previews.render_overlay, self._find_row(request))
        return web.Response(body=jpeg, content_type="image/jpeg")

    async def _get_image(self, request: web.Request) -> web.Response:
        jpeg = await asyncio.to_thread(self._previews.render_image, self._find_row(request))
        return web.Response(body=jpeg, content_type="image/jpeg")

    async def _get_region(self, request: web.Request) -> web.Response:
        y, x, radius = (_parse_fraction(request, name) for name in ("y", "x", "reach"))
        png = await asyncio.to_thread(
            self._previews.render_region, self._find_row(request), y, x, radius
        )
        return web.Response(body=png, content_type="image/png")

    async def _get_mask(self, request: web.Request) -> web.Response:
        png, version = await asyncio.to_thread(self._previews.render_mask, self._find_row(request))
        return web.Response(body=png, content_type="image/png", headers={"Mask-Version": version})

    async def _save_mask(self, request: web.Request) -> web.Response:
        arguments = self._find_row(request), await request.read(), request.query.get("base", "")
        self._runner.prestart_process()
        return web.json_response(await asyncio.to_thread(self._previews.save_mask, *arguments))

    async def _remove_mask(self, request: web.Request) -> web.Response:
        arguments = (
            self._previews.source.ids[self._find_row(request)],
            None,
            request.query.get("base", ""),
        )
        return web.json_response(
            await asyncio.to_thread(self._previews.corrections.save_correction, *arguments)
        )

    async def _save_marks(self, request: web.Request) -> web.Response:
        source, images = "the page", self._previews.source.ids
        marks = await asyncio.to_thread(parse_marks, await request.read(), source)
        await asyncio.to_thread(merge_marks, self._workspace, marks, images, source)
        return web.Response(status=204)

    async def _start_apply(self, request: web.Request) -> web.Response:
        self._runner.start_run()
        return web.Response(status=202)

    def _find_row(self, request: web.Request) -> int:
        if (row := self._previews.rows.get(request.match_info["preview"])) is None:
            raise web.HTTPNotFound(text="there is no such image")
        return row

    def _open_report(self) -> None:
        self._previews = Previews(Workspace(self._workspace.root))
        self._version, self._build = get_file_version(self._index), hash_file(self._index)
        self._report_time = self._index.stat().st_ctime

    def _collect_state(self) -> dict[str, Any]:
        progress = asdict(self._runner.progress)
        if not progress["running"] and get_file_version(self._index) not in ("", self._version):
            self._open_report()
        corrections = self._previews.corrections
        paths = dict.fromkeys(corrections.removed) | corrections.list_paths()
        return {
            "workspace": hash_values(str(self._workspace.root)),
            "build": self._build,
            "progress": progress,
            "corrections": {image: self._describe_file(path) for image, path in paths.items()},
        }

    def _describe_file(self, path: Path | None) -> dict[str, Any]:
        cutoff = self._runner.get_cutoff_time(self._report_time)
        applied = path is not None and path.exists() and path.stat().st_ctime < cutoff
        return {"version": get_file_version(path), "applied": applied}


def _parse_fraction(request: web.Request, name: str) -> float:
    try:
        if 0 <= (value := float(request.query[name])) <= 1:
            return value
    except (KeyError, ValueError):
        pass
    raise web.HTTPBadRequest(text=f"{name} must be a number from 0 to 1")
