// Corrected masks on their way to the workspace.
import { announce } from "dom";
import { Outbox, uniqueId } from "outbox";
import { byId } from "report";
import { request, state } from "server";

// An entry has an image's `id`, its `png` (null to remove it) and the version `base` that it replaces.
export const maskOutbox = new Outbox("mask");
const versions = new Map(); // Of the corrections as this tab last read or wrote them.
const tab = uniqueId();
let encoding = Promise.resolve(), waiting = 0;

export const encoded = () => encoding;
export const isEncoding = () => waiting > 0;
export const unsentMasks = () => [...maskOutbox.entries].filter(([, { id }]) => byId.get(id)?.picture);
const unsentMask = (item) => unsentMasks().findLast(([, { id }]) => id === item.id)?.[1];

export function isCorrected(item) {
  const saved = state.corrections.get(item.id), unsent = maskOutbox.entries.size && unsentMask(item);
  if (unsent) return unsent.png !== null;
  return saved ? saved.version !== "" : item.reason === "corrected";
}

export function wasChangedElsewhere(item) {
  return !waiting && !unsentMask(item) && versions.get(item.id) !== (state.corrections.get(item.id)?.version ?? "");
}

export async function loadMask(item) {
  await encoding;
  const unsent = unsentMask(item);
  if (unsent?.png) {
    versions.set(item.id, unsent.base);
    return createImageBitmap(await blobOf(unsent.png));
  }
  if (unsent) await sendMasks();
  const response = await request(`masks/${item.picture}`);
  versions.set(item.id, response.headers.get("Mask-Version"));
  return createImageBitmap(await response.blob());
}

// With no canvas, the correction is removed. With `keepEarlier`, the file that it had is set aside.
export function saveMask(item, canvas, { keepEarlier = false } = {}) {
  waiting++;
  encoding = encoding.then(async () => {
    const entry = { id: item.id, png: canvas && (await dataUrlOf(canvas)) };
    maskOutbox.set(`${tab} ${item.id}`, { ...entry, base: keepEarlier ? "" : versions.get(item.id) });
    waiting--;
    announce("change");
    announce("edit");
  });
  announce("change");
}

let sending;
export const sendMasks = () => (sending ??= sendEach().finally(() => (sending = undefined)));

async function sendEach() {
  for (const [name, entry] of unsentMasks()) {
    const { id, png, base } = entry;
    const options = png ? { method: "PUT", body: await blobOf(png) } : { method: "DELETE" };
    const { version, earlier } = await (await request(`masks/${byId.get(id).picture}`, { base }, options)).json();
    versions.set(id, version);
    state.corrections.set(id, { version, applied: false });
    state.revision = ""; // So that the server's word replaces ours.
    const latest = maskOutbox.entries.get(name);
    if (latest === entry) maskOutbox.delete(name);
    else maskOutbox.set(name, { ...latest, base: latest.base === base ? version : latest.base });
    if (earlier) announce("notice", `The earlier correction is kept as ${earlier}`);
  }
}

const blobOf = async (url) => (await fetch(url)).blob();

function dataUrlOf(canvas) {
  return new Promise((resolve) => {
    const reader = Object.assign(new FileReader(), { onload: () => resolve(reader.result) });
    // Copying a large canvas takes a while, so the edit is given time to be painted first.
    setTimeout(() => canvas.toBlob((blob) => reader.readAsDataURL(blob)), 30);
  });
}
