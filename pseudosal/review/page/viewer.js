// One image, large: its facts, its marks, and the way to the next.
import { isCorrected, loadMask, saveMask, wasChangedElsewhere } from "corrections";
import { $, announce, element, number, on } from "dom";
import { edit, isBusy, settled } from "editor";
import { mark, standing } from "marks";
import { go, place } from "place";
import { byId } from "report";
import { show } from "screen";
import { shown } from "selection";
import { address, request, served, state } from "server";
import { describe, isOmitted, overlayOf } from "status";

const viewer = $("viewer");
let item, loading, noticeTimer, failed = false, leaving = false, clickedHere = false;

function open() {
  const wanted = byId.get(place.image);
  leaving = false;
  if (wanted === item) return;
  item = wanted;
  [loading, failed] = [undefined, false];
  edit(item, null);
  show({ photograph: null });
  announce("notice", "");
  $("explanation").close();
  if (!item) return viewer.close();
  if (!viewer.open) {
    clickedHere = false;
    viewer.showModal();
  }
  const index = shown.indexOf(item);
  $("name").textContent = $("name").title = item.id;
  $("position").textContent = index < 0 ? "" : `${number(index + 1)} of ${number(shown.length)}`;
  $("previous").disabled = index < 1;
  $("next").disabled = index + 1 >= shown.length;
  $("explain").disabled = !item.picture || isOmitted(item);
  update();
  if (item.picture) load();
}

async function loadPhotograph(item) {
  if (served) return createImageBitmap(await (await request(`photographs/${item.picture}`)).blob());
  const overlay = element("img", { src: overlayOf(item) });
  await overlay.decode();
  return overlay;
}

// A later load wins.
async function load({ maskOnly = false } = {}) {
  const wanted = item;
  edit(item, null);
  const masking = served && settled().then(() => loadMask(wanted));
  const mine = (loading = Promise.all([!maskOnly && loadPhotograph(item), masking]));
  const [{ value: [photograph, mask] = [], reason }] = await Promise.allSettled([mine]);
  if (loading !== mine) return;
  if (photograph) show({ photograph });
  if (reason || failed) announce("notice", reason?.message ?? "");
  [loading, failed] = [undefined, Boolean(reason)];
  edit(item, mask || null);
}

function catchUp() {
  if (!item?.picture || loading || isBusy()) return;
  if (failed || wasChangedElsewhere(item)) load({ maskOnly: !failed });
}

function update() {
  if (!item) return;
  const { status, title, confidence, note } = describe(item);
  $("facts").className = status;
  $("facts").replaceChildren(
    element("span", { className: "badge" }, title),
    ...[confidence, note].map((text) => element("span", { className: "quiet" }, text)),
  );
  for (const verdict of ["keep", "drop"]) {
    $(verdict).disabled = status === "skipped" || (verdict === "keep" && isCorrected(item));
    $(verdict).ariaPressed = standing(item) === verdict && !$(verdict).disabled;
  }
  $("withdraw").disabled = !state.corrections.get(item.id)?.version || !isCorrected(item);
}

function onKey(event) {
  if (event.target.closest?.("dialog:not(#viewer)") || !viewer.open || event.altKey) return;
  let key = event.key.toLowerCase();
  if (key.startsWith("arrow") && (event.shiftKey || event.target === $("size"))) return;
  if ((event.ctrlKey || event.metaKey) && !["z", "y"].includes(key)) return;
  if (key === "z" && event.shiftKey) key = "y";
  const button = [...viewer.querySelectorAll("[data-key]")].find(({ dataset }) => dataset.key.split(" ").includes(key));
  if (!button?.checkVisibility() || (event.repeat && button.ariaPressed)) return;
  event.preventDefault();
  $("picture").focus();
  button.click();
}

// The second half of a double click on a card would land on whichever button has come under it.
function ignoreDoubleClick(event) {
  clickedHere ||= event.detail === 1;
  if (event.detail > 1 && !clickedHere) event.stopPropagation();
}

// The address changes first and closes the viewer. Going back twice would leave the page.
function leave() {
  if (leaving) return;
  leaving = true;
  if (history.state?.pushed) history.back();
  else go({ image: "" });
}

const step = (by) => go({ image: shown[shown.indexOf(item) + by].id });

for (const verdict of ["keep", "drop"]) {
  $(verdict).onclick = () => mark([[item, standing(item) === verdict ? "none" : verdict]]);
}
$("previous").onclick = () => step(-1);
$("next").onclick = () => step(1);
$("close").onclick = leave;
viewer.onclose = () => item && !viewer.open && leave();
$("explain").onclick = () => {
  $("way").src = address(`ways/${item.picture}.jpg`);
  $("explanation").showModal();
};
$("withdraw").onclick = () => {
  saveMask(item, null, { keepEarlier: true });
  load({ maskOnly: !failed });
};
viewer.addEventListener("click", ignoreDoubleClick, { capture: true });
addEventListener("keydown", onKey);
on("place", open);
on("change", update);
on("synchronised", catchUp);
on("notice", (text) => {
  $("notice").textContent = text;
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => $("notice").replaceChildren(), 8000);
});
