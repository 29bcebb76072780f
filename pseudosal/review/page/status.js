// Where an image stands, counting the work that has not been applied yet.
import { isCorrected } from "corrections";
import { percent } from "dom";
import { standing } from "marks";
import { address, served, state } from "server";

export function statusOf(item) {
  if (!item.picture) return "skipped";
  const mark = standing(item), refused = mark === item.review && !item.keep; // No mark keeps an empty mask.
  if (mark === "drop") return "dropped";
  if (isCorrected(item)) return "corrected";
  if (mark === "keep") return refused ? "weeded" : "kept";
  // What the rule says once a mark is taken back is known only after a run.
  return item.keep || item.reason === "dropped in review" ? "kept" : "weeded";
}

export function awaitsRun(item) {
  const correction = state.corrections.get(item.id);
  if ((standing(item) === "drop") !== (item.review === "drop")) return true;
  if (correction?.version) return !correction.applied;
  if (item.reason === "corrected") return Boolean(correction); // It was removed.
  return Boolean(item.picture) && standing(item) !== item.review;
}

export function describe(item) {
  const status = statusOf(item), mark = standing(item);
  const title = {
    kept: mark === "keep" ? "Kept by you" : "Kept",
    weeded: "Weeded out",
    dropped: "Dropped by you",
    corrected: "Corrected",
    skipped: "Skipped",
  }[status];
  const notes = [
    mark === "stale" && status !== "corrected" && "changed since you marked it",
    ["weeded", "skipped"].includes(status) && item.reason,
    awaitsRun(item) && "not applied yet",
  ];
  const rated = item.picture && status !== "corrected" && item.reason !== "corrected";
  const confidence = rated ? `${percent(item.confidence)} confident` : "";
  return { status, title, confidence, note: notes.filter(Boolean).join(" · ") };
}

const DROPPED_PLACEHOLDER = `data:image/svg+xml,${encodeURIComponent(
  '<svg xmlns="http://www.w3.org/2000/svg" width="400" height="300"><rect width="400" height="300" fill="#ddd"/>' +
    '<text x="200" y="155" text-anchor="middle" font-family="sans-serif">Dropped images are not in the report</text></svg>',
)}`;

// Only the server can show a dropped image.
export const isOmitted = (item) => !served && item.review === "drop";

export function overlayOf(item) {
  if (isOmitted(item)) return DROPPED_PLACEHOLDER;
  const { applied = true, version } = state.corrections.get(item.id) ?? {};
  return address(`${applied ? "overlays" : "corrected"}/${item.picture}.jpg`, { version: version ?? state.build });
}
