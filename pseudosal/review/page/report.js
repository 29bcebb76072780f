// What the run found, as it was written into the page.
import { $ } from "dom";

export const report = JSON.parse($("data").textContent);

function part(whole, row) {
  const size = whole.length / report.image.length;
  return whole.slice(row * size, (row + 1) * size);
}

export const items = report.image
  .map((id, row) => ({
    id,
    row,
    picture: part(report.picture, row),
    keep: report.keep[row],
    reason: report.reason[row],
    review: report.review[row],
    route: report.route[row],
    confidence: report.confidence[row],
  }))
  .concat(report.skipped.map(([id, reason]) => ({ id, reason })));

export const byId = new Map();
for (const item of items) byId.set(item.id, item);

function fromBase64(text) {
  return Uint8Array.fromBase64?.(text) ?? Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
}

const inflating = new Blob([fromBase64(report.outlines)]).stream().pipeThrough(new DecompressionStream("gzip"));
const outlines = new Uint8Array(await new Response(inflating).arrayBuffer());
const HEX = Array.from({ length: 256 }, (_, byte) => byte.toString(16).padStart(2, "0"));

export const outlineOf = (item) => (item.outline ??= Array.from(part(outlines, item.row), (byte) => HEX[byte]).join(""));
