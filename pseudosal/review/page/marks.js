// Keep and drop. The rules are those of pipeline/workspace/marks.py.
import { announce } from "dom";
import { Outbox, uniqueId } from "outbox";
import { byId, outlineOf, report } from "report";
import { request, state } from "server";

export const markOutbox = new Outbox("mark");
markOutbox.followOtherTabs();

const markOf = (id) => markOutbox.entries.get(id) ?? state.marks.get(id);
const historyOf = (mark) => (mark ? (mark.history ?? [report.untracked]) : []);

export const unsentMarks = () => [...markOutbox.entries].filter(([id]) => byId.get(id)?.picture);
export const marksFile = (marks) => JSON.stringify({ format: 1, marks: Object.fromEntries(marks) });

// "keep", "drop", "stale" if a kept mask has changed much since, or empty.
export function standing(item) {
  const mark = markOf(item.id);
  if (!mark || !item.picture || mark.verdict === "none") return "";
  return mark.verdict === "drop" || isSameMask(mark.outline, outlineOf(item)) ? mark.verdict : "stale";
}

// Takes pairs of an item and its verdict.
export function mark(verdicts) {
  const id = uniqueId();
  for (const [item, verdict] of verdicts) {
    markOutbox.set(item.id, { verdict, outline: outlineOf(item), history: [...historyOf(markOf(item.id)), id] });
  }
  announce("change");
  announce("edit");
}

export async function sendMarks() {
  const marks = unsentMarks().slice(0, 20_000); // Well within the bound on a request.
  if (marks.length) await request("marks", {}, { method: "POST", body: marksFile(marks) });
}

// Forget the marks that the workspace has taken in, or has overruled.
export function settleMarks() {
  for (const [id, { verdict, history }] of markOutbox.entries) {
    const saved = state.marks.get(id), known = historyOf(saved);
    const overruled = verdict === "none" && saved && saved.verdict !== "none" && !history.includes(known.at(-1));
    if (overruled || known.includes(history.at(-1))) markOutbox.delete(id);
  }
}

function isSameMask(judged, current) {
  if (judged === current) return true;
  const [first, second] = [judged, current].map((digits) => BigInt(`0x${digits}`));
  const area = (bits) => bits.toString(2).replaceAll("0", "").length;
  return area(first & second) >= report.leastOverlap * area(first | second);
}
