// Which images are shown, and in what order. Marking one never moves it.
import { on } from "dom";
import { standing } from "marks";
import { place } from "place";
import { byId, items, report } from "report";
import { state } from "server";
import { statusOf } from "status";

const known = (ids) => ids.map((id) => byId.get(id)).filter(Boolean);
const having = (test) => () => items.filter(test);
const withStatus = (status) => having((item) => statusOf(item) === status);

function changed() {
  const { changed, flipped = [] } = state.progress;
  const most = Object.entries(changed ?? {}).sort((a, b) => b[1] - a[1]).map(([id]) => id);
  return known([...new Set([...most, ...flipped])]);
}

// Those that are `ranked` have an order of their own; those that are `rare` are offered only if not empty.
export const FILTERS = new Map(Object.entries({
  all: { label: "All", list: () => items },
  kept: { label: "Kept", list: withStatus("kept") },
  weeded: { label: "Weeded out", list: withStatus("weeded") },
  dropped: { label: "Dropped", list: withStatus("dropped") },
  corrected: { label: "Corrected", list: withStatus("corrected") },
  changed: { label: "Changed", list: changed, ranked: true, rare: true },
  suggested: { label: "Suggested", list: () => known(report.suggested), ranked: true, rare: true },
  skipped: { label: "Skipped", list: having((item) => !item.picture), rare: true },
  stale: { label: "Outdated marks", list: having((item) => standing(item) === "stale"), rare: true },
  marked: { label: "Marked", list: having(standing), rare: true },
  union: { label: "Fused by union", list: having((item) => item.route === "union"), expert: true },
  dynamic: { label: "Fused dynamically", list: having((item) => item.route === "dynamic"), expert: true },
}));

export const currentFilter = () => FILTERS.get(place.show) ?? FILTERS.get("all");
export let shown = [];
let selectedFor;

const plain = (text) => text.normalize().toLowerCase();

on("place", () => {
  const wanted = JSON.stringify([place.show, place.sort, place.search]);
  if (place.image && wanted === selectedFor) return;
  selectedFor = wanted;
  const filter = currentFilter(), words = plain(place.search).split(/\s+/).filter(Boolean);
  const matches = (item) => words.every((word) => plain(item.id).includes(word));
  shown = words.length ? filter.list().filter(matches) : filter.list();
  if (filter.ranked || place.sort === "name") return;
  const sign = place.sort === "most" ? -1 : 1, ranks = shown.map((item) => (item.picture ? sign * item.confidence : 2));
  shown = [...shown.keys()].sort((a, b) => ranks[a] - ranks[b]).map((index) => shown[index]);
});
