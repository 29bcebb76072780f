"""Test the review page in a browser, over HTTP and as a local file."""

import json
import os
import shutil
from contextlib import ExitStack

import numpy as np
import pytest
from helpers import (
    BIN,
    MARKUP,
    NAMES,
    generate_scene,
    load_image,
    measure_iou,
    read_manifest,
    read_tree,
    run_cli,
    run_command,
    save_image,
    set_params,
    start_server,
)
from playwright.sync_api import expect

from pseudosal.export.previews import get_preview_name
from pseudosal.stages import reproduce_stages

PHONE = {"viewport": {"width": 360, "height": 700}, "has_touch": True, "is_mobile": True}
NO_STORAGE = "Object.defineProperty(window, 'localStorage', {get() { throw new Error('No'); }})"
CORNER, CENTER = (0.08, 0.08), (0.5, 0.5)

expect.set_options(timeout=20_000)


@pytest.fixture
def open_page(browser, root):
    """Yield a page opener; fail on script errors, dialogs and cross-origin requests."""
    errors = []

    def open_page(server_url, script="", **options):
        context = stack.enter_context(browser.new_context(**options))
        context.add_init_script(script)
        allowed_prefixes = "file:", "data:", "blob:", server_url.partition("?")[0]
        context.on("request", lambda r: r.url.startswith(allowed_prefixes) or errors.append(r.url))
        context.on("weberror", lambda failure: errors.append(failure.error))
        context.on("dialog", lambda dialog: (errors.append(dialog.message), dialog.accept()))
        page = context.new_page()
        page.goto(server_url)
        return page

    with ExitStack() as stack:
        yield open_page
    assert errors == []


def get_report_uri(root):
    return (root / "outputs/report/index.html").as_uri()


def open_second_tab(page):
    tab = page.context.new_page()
    tab.goto(page.url)
    return tab


def get_card(page, name):
    return page.locator("#gallery button").filter(has_text=name)


def open_editor(page, name):
    get_card(page, name).click()
    expect(page.locator("#clear")).to_be_enabled()


def press_keys(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def set_mark(page, name, key):
    get_card(page, name).press("Enter")
    press_keys(page, key, "Escape")
    expect(get_card(page, name)).to_be_focused()


def to_screen_point(page, y, x):
    """Convert fractional (y, x) in a 120 x 90 image to screen (x, y) in pixels."""
    box = page.locator("#picture").bounding_box()
    scale = min(box["width"] / 120, box["height"] / 90)
    return (
        box["x"] + box["width"] / 2 + (x - 0.5) * 120 * scale,
        box["y"] + box["height"] / 2 + (y - 0.5) * 90 * scale,
    )


def click_with_tool(page, tool, point):
    press_keys(page, tool)
    page.mouse.click(*to_screen_point(page, *point))


def wait_until_saved(page):
    expect(page.locator("#viewer .saving")).to_have_text("All saved")


def load_correction(page, root, name="00.png"):
    wait_until_saved(page)
    return load_image(root / "corrections" / name)


def get_pixel(mask, point):
    return mask[int(point[0] * 90), int(point[1] * 120)]


def read_verdicts(root):
    marks = json.loads((root / "review.json").read_text())["marks"]
    return {image: mark["verdict"] for image, mark in marks.items()}


def test_tools_update_saved_mask(open_page, server_url, root):
    page = open_page(server_url)
    open_editor(page, "00.png")
    press_keys(page, "c")
    assert not load_correction(page, root).any()
    click_with_tool(page, "a", CENTER)
    clicked = load_correction(page, root)
    assert (clicked.shape, clicked.dtype, set(clicked.flat)) == ((90, 120), np.uint8, {0, 255})
    assert measure_iou(clicked, generate_scene(0)[1]) > 0.9
    press_keys(page, "b")
    page.mouse.move(*to_screen_point(page, *CORNER))
    page.mouse.down()
    page.mouse.move(*to_screen_point(page, 0.08, 0.9))
    page.mouse.up()
    click_with_tool(page, "e", CENTER)
    painted = load_correction(page, root)
    assert (get_pixel(painted, (0.08, 0.5)), get_pixel(painted, CENTER)) == (255, 0)
    press_keys(page, "z", "Control+z")
    assert (load_correction(page, root) == clicked).all()
    press_keys(page, "y")
    click_with_tool(page, "r", CENTER)
    removed = load_correction(page, root)
    assert (get_pixel(removed, CORNER), removed[20:].any()) == (255, False)
    press_keys(page, *"zzzz")
    wait_until_saved(page)
    assert read_tree(root / "corrections") == {}


def test_keyboard_draws_at_cursor_when_zoomed(open_page, server_url, root):
    page = open_page(server_url)
    get_card(page, "02.jpg").press("Enter")
    expect(page.locator("#clear")).to_be_enabled()
    press_keys(
        page, "c", "f", "b", *["Shift+ArrowRight"] * 4, "Space"
    )  # Full size: 8 pixels a step.
    rows, columns = load_correction(page, root, "02.png").nonzero()
    assert (rows.mean(), columns.mean()) == pytest.approx((44.5, 59.5 + 32), abs=1)


def test_touch_draws_and_pinch_zooms(open_page, server_url, root):
    page = open_page(server_url, **PHONE)
    open_editor(page, "00.png")
    page.get_by_role("button", name="Brush").tap()
    page.touchscreen.tap(*to_screen_point(page, *CORNER))
    drawn = load_correction(page, root)
    assert get_pixel(drawn, CORNER) == 255
    cdp_session = page.context.new_cdp_session(page)
    for kind, columns in ("Start", [0.3, 0.7]), ("Move", [0.1, 0.9]), ("End", []):
        touch_points = [
            dict(zip("xy", to_screen_point(page, 0.1, x), strict=True)) for x in columns
        ]
        cdp_session.send(
            "Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": touch_points}
        )
    expect(page.locator("#fit")).to_contain_text("Fit")
    assert (load_correction(page, root) == drawn).all()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_external_mask_is_backed_up(open_page, server_url, root):
    mask = np.zeros((90, 120), np.uint8)
    mask[2:-2, 2:-2] = 255
    original_bytes = save_image(root / "corrections/00.bmp", mask).read_bytes()
    page = open_page(server_url)
    open_editor(page, "00.png")
    click_with_tool(page, "e", CORNER)
    edited = load_correction(page, root)
    assert (get_pixel(edited, CORNER), get_pixel(edited, (0.9, 0.9))) == (0, 255)
    drawn = (root / "corrections/00.png").read_bytes()
    page.get_by_role("button", name="Remove correction").click()
    wait_until_saved(page)
    assert read_tree(root / "corrections") == {
        "00.earlier-1.bmp": original_bytes,
        "00.earlier-1.png": drawn,
    }


def test_corrected_image_can_be_dropped(open_page, server_url, root):
    save_image(root / "corrections/00.png", generate_scene(0)[1])
    page = open_page(server_url)
    set_mark(page, "00.png", "d")
    expect(get_card(page, "00.png")).to_contain_text("Dropped by you")


def test_tabs_synchronize_edits(open_page, server_url, root):
    first = open_page(server_url)
    second = open_second_tab(first)
    set_mark(first, "01.png", "d")
    set_mark(second, "02.jpg", "k")
    expect(get_card(first, "02.jpg")).to_contain_text("Kept by you")
    set_mark(second, "01.png", "d")
    expect(get_card(first, "01.png")).not_to_contain_text("Dropped")
    for page in first, second:
        open_editor(page, "00.png")
    with second.expect_response("**/masks/*"):
        click_with_tool(first, "b", CORNER)
    expect(second.locator("#clear")).to_be_enabled()
    click_with_tool(second, "b", (0.9, 0.9))
    merged = load_correction(second, root)
    assert (get_pixel(merged, CORNER), get_pixel(merged, (0.9, 0.9))) == (255, 255)
    assert read_verdicts(root) == {"01.png": "none", "02.jpg": "keep"}


def test_concurrent_mask_edits_are_preserved(open_page, server_url, root):
    first, second = open_page(server_url), open_page(server_url)
    for page in first, second:
        open_editor(page, "00.png")
    press_keys(second, "b")
    second.mouse.move(*to_screen_point(second, 0.9, 0.9))
    second.mouse.down()
    click_with_tool(first, "b", CORNER)
    wait_until_saved(first)
    second.mouse.up()
    expect(second.locator("#notice")).to_contain_text("kept as corrections/00.earlier-1.png")
    assert get_pixel(load_correction(second, root), (0.9, 0.9)) == 255
    assert get_pixel(load_image(root / "corrections/00.earlier-1.png"), CORNER) == 255


def test_edits_survive_server_kill(open_page, workspace_copy):
    with start_server(workspace_copy) as server_url:
        left_open, closed = open_page(server_url, NO_STORAGE), open_page(server_url)
        open_editor(left_open, "00.png")
        open_editor(closed, "01.png")
        click_with_tool(left_open, "b", CORNER)
        wait_until_saved(left_open)
        left_open.mouse.move(*to_screen_point(left_open, 0.9, 0.9))
        left_open.mouse.down()
    left_open.mouse.up()
    press_keys(closed, "d")
    click_with_tool(closed, "b", CORNER)
    for page in left_open, closed:
        expect(page.locator("#viewer .saving")).to_contain_text("Not saved yet")
    closed.wait_for_function("() => localStorage.length === 2")
    closed.close()
    with start_server(workspace_copy) as restarted_url:
        reopened = closed.context.new_page()
        reopened.goto(restarted_url)
        left_open.context.new_page().goto(restarted_url)  # It passes the new token to the old tab.
        assert get_pixel(load_correction(reopened, workspace_copy, "01.png"), CORNER) == 255
        merged = load_correction(left_open, workspace_copy)
    assert (get_pixel(merged, CORNER), get_pixel(merged, (0.9, 0.9))) == (255, 255)
    assert sorted(read_tree(workspace_copy / "corrections")) == ["00.png", "01.png"]
    assert read_verdicts(workspace_copy) == {"01.png": "drop"}


def test_apply_reports_failure_or_changes(open_page, workspace_copy):
    shutil.rmtree(workspace_copy / "outputs/report")  # The server regenerates it.
    with start_server(workspace_copy) as server_url:
        page = open_page(server_url)
        set_mark(page, "01.png", "d")
        (workspace_copy / "params.yaml").rename(workspace_copy / "aside")
        page.get_by_role("button", name="Apply to the rest (1)").click()
        expect(page.locator("#doing")).to_contain_text("is not a workspace")
        (workspace_copy / "aside").rename(workspace_copy / "params.yaml")
        press_keys(page, "Escape")
        page.get_by_role("button", name="Apply to the rest").click()
        expect(page.get_by_role("progressbar")).to_be_visible()
        expect(page.locator("#outcome")).to_contain_text("1 image moved", timeout=200_000)
        expect(page.locator("#gallery button")).to_contain_text(["01.png"])
        expect(page.locator("#gallery button")).to_have_count(1)
        page.get_by_alt_text("Before").evaluate("picture => picture.decode()")
        expect(page.locator("#apply")).to_have_text("Apply to the rest")
    assert read_manifest(workspace_copy)["01.png"]["reason"] == "dropped in review"


def test_apply_imports_page_correction(open_page, workspace_copy):
    with start_server(workspace_copy) as server_url:
        page = open_page(server_url)
        open_editor(page, "00.png")
        press_keys(page, "c")
        click_with_tool(page, "b", CORNER)
        press_keys(page, "Escape")
        page.locator("#apply").click()
        expect(page.locator("#outcome")).to_contain_text("Applied.", timeout=200_000)
    assert read_manifest(workspace_copy)["00.png"]["reason"] == "corrected"
    assert (
        load_image(workspace_copy / "outputs/masks/00.png")
        == load_image(workspace_copy / "corrections/00.png")
    ).all()


def test_apply_waits_for_pending_click(open_page, server_url, root):
    page, pending_routes = open_page(server_url), []
    page.route("**/regions/*", lambda route: pending_routes.append(route))
    page.route("**/apply?*", lambda route: route.abort())
    open_editor(page, "00.png")
    click_with_tool(page, "a", CORNER)
    press_keys(page, "Escape")
    with page.expect_request("**/apply?*"):
        page.locator("#apply").click()
        pending_routes[0].continue_()
    assert get_pixel(load_image(root / "corrections/00.png"), CORNER) == 255


def test_markup_in_name_is_escaped(open_page, server_url, root):
    page = open_page(server_url)
    open_editor(page, MARKUP)
    page.reload()
    expect(page.locator("#name")).to_have_text(MARKUP)
    expect(page.locator("#clear")).to_be_enabled()
    press_keys(page, "k")
    click_with_tool(page, "b", CORNER)
    assert get_pixel(load_correction(page, root, MARKUP), CORNER) == 255
    assert read_verdicts(root) == {MARKUP: "keep"}
    expect(page.locator("img[src=x]")).to_have_count(0)


def test_displayed_command_imports_offline_marks(open_page, workspace_copy, tmp_path):
    first = open_page(get_report_uri(workspace_copy), **PHONE)
    second = open_second_tab(first)
    min_confidence = min(
        float(row["confidence"] or 1) for row in read_manifest(workspace_copy).values()
    )
    expect(first.locator("#gallery button").first).to_contain_text(
        f"{int(100 * min_confidence + 1e-6)}%"
    )
    assert first.evaluate("document.documentElement.scrollWidth") <= 360
    set_mark(first, "01.png", "d")
    set_mark(second, "02.jpg", "k")
    first.reload()
    with first.expect_download() as download:
        first.get_by_role("button", name="Download marks").click()
    download.value.save_as(tmp_path / "Downloads" / download.value.suggested_filename)
    set_mark(second, "00.png", "k")
    import_command, _, rerun = first.locator("#command").inner_text().rpartition(" && ")
    run_command(
        "sh", "-c", import_command, cwd=tmp_path, HOME=str(tmp_path), PATH=f"{BIN}:{os.defpath}"
    )
    assert (read_verdicts(workspace_copy), rerun) == (
        {"01.png": "drop", "02.jpg": "keep"},
        "dvc repro report",
    )
    reproduce_stages(workspace_copy, "report")
    first.reload()
    assert read_manifest(workspace_copy)["01.png"]["reason"] == "dropped in review"
    get_card(first, "01.png").locator("img").evaluate("placeholder => placeholder.decode()")
    expect(get_card(first, "00.png")).to_contain_text("Kept by you")
    expect(first.locator("header .saving")).to_have_text("1 mark not applied yet")


def test_marks_work_without_local_storage(open_page, root):
    page = open_page(get_report_uri(root), NO_STORAGE)
    set_mark(page, "01.png", "d")
    expect(page.locator("header .saving")).to_have_text("Download 1 mark before you leave")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download marks").click()
    run_cli("review", download.value.path(), cwd=root)
    assert read_verdicts(root) == {"01.png": "drop"}


def test_back_and_reload_preserve_position(open_page, root):
    page = open_page(get_report_uri(root))
    cards = page.locator("#gallery button")
    page.get_by_role("button", name="Weeded out 0").click()
    expect(cards).to_have_count(0)
    page.go_back()
    page.get_by_label("Search by name").press_sequentially("cat My ")
    expect(cards).to_have_count(1)
    expect(cards).to_contain_text("my red cat.png")
    page.get_by_label("Search by name").fill("")
    page.get_by_label("Sort").select_option("name")
    cards.first.click()
    press_keys(page, "ArrowRight")
    page.reload()
    expect(page.locator("#position")).to_have_text("2 of 6")
    page.get_by_role("button", name="How it was made").click()
    page.locator("#way").evaluate("picture => picture.decode()")
    page.go_back()
    expect(page.locator("dialog[open]")).to_have_count(0)
    expect(get_card(page, "01.png")).to_be_focused()


def test_viewer_opens_without_marking_or_layout_shift(open_page, root):
    page = open_page(get_report_uri(root))
    get_card(page, "00.png").focus()
    page.keyboard.down("Enter")
    page.keyboard.down("Enter")
    page.keyboard.up("Enter")
    keep_box, next_box = (page.locator(name).bounding_box() for name in ("#keep", "#next"))
    page.mouse.move(keep_box["x"] + 5, keep_box["y"] + 5)
    page.mouse.down(click_count=2)  # The second half of a double click on a card.
    page.mouse.up(click_count=2)
    expect(page.locator("#keep")).to_have_attribute("aria-pressed", "false")
    press_keys(page, *["ArrowRight"] * 5)
    expect(page.locator("#facts")).to_contain_text("empty file")
    assert [page.locator(name).bounding_box() for name in ("#keep", "#next")] == [
        keep_box,
        next_box,
    ]


def test_confidence_drop_skips_kept_images(open_page, server_url, root):
    page = open_page(server_url)
    set_mark(page, "00.png", "k")
    page.get_by_role("button", name="Drop by confidence").click()
    page.get_by_label("Least confidence").fill("1")
    expect(page.get_by_role("button", name="Drop them")).to_be_disabled()
    page.get_by_label("Least confidence").fill("100")
    for button, verdict in ("Drop them", "drop"), ("Undo", "none"):
        page.locator("#cut").get_by_role("button", name=button).click()
        wait_until_saved(page)
        assert read_verdicts(root) == dict.fromkeys(NAMES, verdict) | {"00.png": "keep"}


def test_report_without_images_shows_verdict_and_masks(open_page, workspace_copy):
    verdict = {"quality": "poor", "summary": "<b>Bad", "advice": "Mend", "correct_next": [MARKUP]}
    (workspace_copy / "outputs/metrics.json").unlink()
    (workspace_copy / "outputs/metrics.json").write_text(json.dumps({"verdict": verdict}))
    (workspace_copy / "stores/export/masks/00.png").unlink()
    save_image(workspace_copy / "stores/export/masks/00.png", 255 - generate_scene(0)[1])
    set_params(workspace_copy, {"scan.images": "gone"})
    run_cli("report", cwd=workspace_copy)
    overlay = load_image(
        workspace_copy / f"outputs/report/overlays/{get_preview_name('00.png')}.jpg"
    )
    assert overlay[150, 200, 0] < 130 < 200 < generate_scene(0)[0][45, 60, 0]
    page = open_page(get_report_uri(workspace_copy))
    expect(page.locator("#verdict")).to_contain_text("<b>Bad")
    page.locator("#suggested button").click()
    expect(page.locator("#name")).to_have_text(MARKUP)
