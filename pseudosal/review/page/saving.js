// Getting the user's work into the workspace, and saying truthfully whether it is there.
import { encoded, isEncoding, maskOutbox, sendMasks, unsentMasks } from "corrections";
import { $, announce, element, on, plural } from "dom";
import { isBusy, settled } from "editor";
import { markOutbox, marksFile, sendMarks, settleMarks, unsentMarks } from "marks";
import { refresh, served } from "server";

let trouble = "", downloaded = "", queue = Promise.resolve();

export const isSaved = () => !isBusy() && !isEncoding() && unsentMarks().length + unsentMasks().length === 0;
const isFragile = () => maskOutbox.fragile || (markOutbox.fragile && marksFile(unsentMarks()) !== downloaded);

// One exchange at a time, so that no answer is older than what the page has already sent.
export const synchronise = () => (queue = queue.then(exchange));

export async function saveAll() {
  do {
    await settled();
    await encoded();
    await synchronise();
    if (trouble) throw new Error(trouble);
  } while (!isSaved());
}

async function exchange() {
  const before = trouble;
  const sent = await Promise.allSettled([sendMarks(), sendMasks()]);
  const [refreshed] = await Promise.allSettled([refresh()]);
  trouble = [...sent, refreshed].find(({ reason }) => reason)?.reason.message ?? "";
  settleMarks();
  if (refreshed.value || trouble !== before) announce("change");
  announce("synchronised");
}

function describe() {
  if (served && trouble) return isSaved() ? trouble : `Not saved yet. ${trouble}`;
  if (served) return isSaved() ? "All saved" : "Saving…";
  const count = unsentMarks().length;
  if (isFragile()) return `Download ${plural(count, "mark")} before you leave`;
  return count ? `${plural(count, "mark")} not applied yet` : "";
}

function download() {
  // A name of its own, or the browser would add "(1)" and the command would take in an older file.
  const name = `marks-${new Date().toISOString().replace(/\D/g, "")}.json`;
  downloaded = marksFile(unsentMarks());
  element("a", { href: URL.createObjectURL(new Blob([downloaded])), download: name }).click();
  const path = location.protocol === "file:" && location.pathname.match(/^(.+)\/outputs\/report\/[^/]*$/)?.[1];
  const enter = path ? `cd '${decodeURIComponent(path).replaceAll("'", "'\\''")}' && ` : "";
  $("where").hidden = Boolean(path);
  $("command").textContent = `${enter}pseudosal review ~/Downloads/${name} && dvc repro report`;
  $("downloaded").showModal();
  announce("change");
}

async function poll() {
  await synchronise();
  setTimeout(poll, $("run").open ? 250 : 1000);
}

function update() {
  const text = describe();
  for (const line of document.querySelectorAll(".saving")) {
    if (line.textContent !== text) line.textContent = line.title = text;
    line.classList.toggle("trouble", served ? Boolean(trouble) : isFragile());
  }
  $("download").disabled = unsentMarks().length === 0;
}

on("change", update);
$("download").onclick = download;
addEventListener("beforeunload", (event) => (isBusy() || isEncoding() || isFragile()) && event.preventDefault());
settleMarks();
update();
if (served) {
  on("edit", synchronise);
  poll();
}
