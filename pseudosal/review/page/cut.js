// Dropping every image below a confidence.
import { $, element, number, plural } from "dom";
import { mark, standing } from "marks";
import { items } from "report";
import { statusOf } from "status";

const BARS = 20;
let kept = [], dropped = [];

const least = () => $("least").value / 100;
const below = () => kept.filter((item) => item.confidence < least() && standing(item) !== "keep");

function count() {
  kept = items.filter((item) => statusOf(item) === "kept");
  const counts = Array(BARS).fill(0);
  for (const { confidence } of kept) counts[Math.min(Math.floor(confidence * BARS), BARS - 1)]++;
  const height = (count) => (count ? 3 + (97 * count) / Math.max(...counts) : 0);
  $("histogram").replaceChildren(...counts.map((count) => element("div", { style: `height: ${height(count)}%` })));
  $("uncut").disabled = dropped.length === 0;
  preview();
}

function preview() {
  const toll = below().length;
  for (const [index, bar] of [...$("histogram").children].entries()) {
    bar.className = (index + 0.5) / BARS < least() ? "dropped" : "kept";
  }
  const outcome = `${plural(toll, "image")} to drop, which leaves ${number(kept.length - toll)}`;
  $("toll").textContent = `Below ${$("least").value}% confidence: ${outcome}.`;
  $("rule").textContent = `weed.least_confidence: ${least()}`;
  $("commit").disabled = toll === 0;
}

$("cutting").onclick = () => {
  count();
  $("cut").showModal();
};
$("least").oninput = preview;
$("commit").onclick = () => {
  dropped = below();
  mark(dropped.map((item) => [item, "drop"]));
  count();
  $("toll").textContent = `Dropped ${plural(dropped.length, "image")}, which leaves ${number(kept.length)}.`;
  $("least").focus();
};
$("uncut").onclick = () => {
  mark(dropped.splice(0).filter((item) => standing(item) === "drop").map((item) => [item, "none"]));
  count();
  $("least").focus();
};
