// Apply to the rest: start a run, show how far it is, then show what it changed.
import { $, number, on, percent, plural } from "dom";
import { go, place } from "place";
import { items } from "report";
import { isSaved, saveAll, synchronise } from "saving";
import { FILTERS } from "selection";
import { request, served, state } from "server";
import { awaitsRun } from "status";

// What each stage does, and roughly how much of a run is over when it starts.
const STAGES = {
  "": ["Starting", 0.02],
  scan: ["Reading your corrections and marks", 0.1],
  ingest: ["Reading the photographs", 0.12],
  detect: ["Looking at the photographs", 0.14],
  embed: ["Looking at the photographs", 0.16],
  refine: ["Learning from your corrections", 0.2],
  weed: ["Judging the masks", 0.6],
  fuse: ["Judging the masks", 0.65],
  export: ["Writing the masks", 0.7],
  evaluate: ["Summing up", 0.8],
  report: ["Drawing this page", 0.9],
};
const SAFE = "Your corrections and marks are saved.";
const dialog = $("run"), build = state.build;
let watching = false, reloading = false;

function tell(title, doing, output = "", share) {
  $("run-title").textContent = title;
  if ($("doing").textContent !== doing) $("doing").textContent = doing;
  $("output").textContent = output;
  Object.assign($("progress"), { hidden: share === undefined, value: share ?? 0 });
  if (!dialog.open) dialog.showModal();
}

async function apply() {
  try {
    await saveAll();
    await request("apply", {}, { method: "POST" });
    await synchronise();
    watching = true;
    showProgress();
  } catch (error) {
    tell("The run could not start", error.message);
  }
}

function showProgress() {
  const { stage, fraction } = state.progress, [doing, share] = STAGES[stage] ?? ["Working", 0.5];
  tell("Applying to the rest", `${doing}…`, fraction ? `${percent(fraction)} of this step` : "", share);
}

function follow() {
  const { running, error, changed } = state.progress, finished = watching && !running;
  if (running && dialog.open) showProgress();
  if (finished && error) tell("The run failed", error, SAFE);
  else if (finished && !changed) tell("The run was interrupted", "Apply again to finish it.", SAFE);
  else if (finished && state.build === build) tell("Applied", "Nothing changed: the masks were up to date.");
  if (state.build !== build && !reloading && isSaved()) {
    reloading = true;
    const awaited = watching && dialog.open && FILTERS.get("changed").list().length > 0;
    if (awaited) go({ show: "changed", search: "", page: 1, image: "" });
    location.reload();
  }
  watching &&= running;
}

function showOutcome() {
  const { changed, flipped } = state.progress;
  if (!changed || state.build !== build) return;
  const count = Object.keys(changed).length;
  const masks = count ? `${plural(count, "mask")} changed.` : "No mask changed much.";
  const moves = flipped.length ? `${plural(flipped.length, "image")} moved into or out of those kept.` : "";
  const text = `Applied. ${masks} ${moves}`;
  if ($("outcome").textContent !== text) $("outcome").textContent = text;
}

function updateButton() {
  if (place.image) return;
  const count = items.filter(awaitsRun).length, waiting = count ? ` (${number(count)})` : "";
  $("apply").textContent = state.progress.running ? "Applying…" : `Apply to the rest${waiting}`;
  $("apply").title = count ? `${plural(count, "change")} to apply` : "";
}

if (served) {
  showOutcome();
  $("apply").onclick = apply;
  on("synchronised", follow);
  on("change", showOutcome);
  on("change", updateButton);
  on("place", updateButton);
}
