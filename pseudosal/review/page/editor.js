// The tools, and what each does to the open image's mask.
import { isCorrected, saveMask } from "corrections";
import { $, announce } from "dom";
import { Drawing } from "drawing";
import { redraw, show, toPixels } from "screen";
import { request } from "server";

const region = { measure: "Reach", size: 0.5 }, brush = { measure: "Brush size", size: 0.5 };
const TOO_MUCH = "If that takes too much, undo and lower the reach.";
const TOOLS = {
  move: { hint: "The bright part is the mask. Choose a tool to change it. If there is no object, press Clear all." },
  add: { kind: region, erase: false, hint: `Click on what is missing. ${TOO_MUCH}` },
  remove: { kind: region, erase: true, hint: `Click on what does not belong. ${TOO_MUCH}` },
  brush: { kind: brush, erase: false, hint: "Paint over what is missing." },
  eraser: { kind: brush, erase: true, hint: "Paint over what does not belong." },
};
const BY_KEYBOARD = " By keyboard: Shift and the arrows aim, Space presses.";

let tool, open, stroking = false, clicks = Promise.resolve(), unanswered = 0;

export const isEditing = () => Boolean(open && tool.kind);
export const isBusy = () => stroking || unanswered > 0;
export const ringRadius = () => (tool.kind === brush ? 2 * 40 ** brush.size : 4);

// With no mask, there is nothing to edit.
export function edit(item, mask) {
  release();
  open = mask && { item, drawing: new Drawing(mask), wasCorrected: isCorrected(item) };
  show({ mask: open?.drawing.canvas });
  updateButtons();
}

// Resolves once the clicks made so far are in their masks.
export const settled = () => clicks;

export function press(point) {
  if (tool.kind !== brush || stroking) return;
  open.drawing.add({ erase: tool.erase, points: [point], radius: toPixels(ringRadius()) });
  stroking = true;
  redraw();
}

export function drag(point) {
  if (stroking) open.drawing.extend(point);
}

// With no point, a stroke ends but nothing is clicked.
export function release(point) {
  if (stroking) {
    stroking = false;
    save(open);
  } else if (point && isEditing() && tool.kind === region) click(open, point);
}

// A second finger turns what began as a stroke into a pinch.
export function abandon() {
  if (!stroking) return;
  stroking = false;
  open.drawing.undo();
  open.drawing.undone.pop();
  announce("change");
  redraw();
}

function click(edited, { x, y }) {
  const { width, height } = edited.drawing.canvas, { erase } = tool;
  if (x < 0 || y < 0 || x > width || y > height) return;
  const query = { x: x / width, y: y / height, reach: region.size };
  unanswered++;
  announce("change");
  inTurn(async () => {
    try {
      const response = await request(`regions/${edited.item.picture}`, query);
      const step = { erase, region: await createImageBitmap(await response.blob()) };
      release();
      edited.drawing.add(step);
      save(edited);
    } finally {
      unanswered--;
      announce("change");
    }
  });
}

// So that Undo takes back a click that has not been answered yet, and not the step before it.
function inTurn(action) {
  clicks = clicks.then(action).catch((error) => announce("notice", error.message));
}

function save({ item, drawing, wasCorrected }) {
  saveMask(item, drawing.steps.length || wasCorrected ? drawing.canvas : null);
  updateButtons();
  redraw();
}

function command(action) {
  return () => {
    const edited = open;
    inTurn(() => {
      release();
      action(edited.drawing);
      save(edited);
    });
  };
}

function updateButtons() {
  $("editing").disabled = !open;
  $("undo").disabled = !open?.drawing.steps.length;
  $("redo").disabled = !open?.drawing.undone.length;
  $("picture").classList.toggle("editing", isEditing());
}

function choose(name) {
  tool = TOOLS[name];
  for (const button of toolButtons) button.ariaPressed = button.value === name;
  $("hint").textContent = tool.hint + (tool.kind ? BY_KEYBOARD : "");
  $("measure").textContent = tool.kind?.measure ?? "Size";
  Object.assign($("size"), { disabled: !tool.kind, value: tool.kind?.size ?? 0.5 });
  updateButtons();
}

const toolButtons = $("tools").querySelectorAll("[value]");
for (const button of toolButtons) button.onclick = () => choose(button.value);
$("size").oninput = () => (tool.kind.size = $("size").valueAsNumber);
$("clear").onclick = command((drawing) => drawing.add({ erase: true }));
$("undo").onclick = command((drawing) => drawing.steps.length && drawing.undo());
$("redo").onclick = command((drawing) => drawing.undone.length && drawing.redo());
// So that a double click on a card cannot draw on its picture.
$("viewer").addEventListener("close", () => choose("move"));
choose("move");
