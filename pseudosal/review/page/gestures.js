// Mouse, touch and keyboard on the picture.
import { $, clamp } from "dom";
import { abandon, drag, isEditing, press, release, ringRadius } from "editor";
import { middle, pan, pointAt, reveal, show, toPixels, zoom } from "screen";

const canvas = $("picture"), pointers = new Map();
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
let drawing = false, aim;

function aimAt(point) {
  aim = point;
  if (point) drag(point);
  show({ ring: point && isEditing() ? { ...point, radius: ringRadius() } : null });
}

// The middle of the fingers, and how far they are apart.
function grip() {
  const [first, second = first] = pointers.values();
  return {
    clientX: (first.clientX + second.clientX) / 2,
    clientY: (first.clientY + second.clientY) / 2,
    span: Math.hypot(first.clientX - second.clientX, first.clientY - second.clientY) || 1,
  };
}

canvas.onpointerdown = (event) => {
  canvas.setPointerCapture(event.pointerId);
  pointers.set(event.pointerId, event);
  drawing = pointers.size === 1 && event.button === 0 && isEditing();
  if (drawing) press(pointAt(event));
  else if (pointers.size > 1) abandon();
};

canvas.onpointermove = (event) => {
  if (drawing || !pointers.has(event.pointerId)) return aimAt(pointAt(event));
  const from = grip();
  pointers.set(event.pointerId, event);
  const to = grip();
  pan(toPixels(from.clientX - to.clientX), toPixels(from.clientY - to.clientY));
  if (pointers.size > 1) zoom(to.span / from.span, pointAt(to));
};

canvas.onpointerup = canvas.onpointercancel = (event) => {
  pointers.delete(event.pointerId);
  if (drawing) release(event.type === "pointerup" && pointAt(event));
  drawing = false;
};

canvas.onpointerleave = () => aimAt(undefined);
canvas.onblur = () => release();
canvas.oncontextmenu = (event) => event.preventDefault(); // The right button moves the picture.
canvas.onwheel = (event) => {
  event.preventDefault();
  zoom(2 ** clamp(-event.deltaY / (event.ctrlKey ? 100 : 400), -0.5, 0.5), pointAt(event));
};

$("viewer").addEventListener("keydown", (event) => {
  if (event.shiftKey && event.key in ARROWS) {
    event.preventDefault();
    canvas.focus();
    const [x, y] = ARROWS[event.key].map((sign) => sign * toPixels(isEditing() ? 8 : 60)), from = aim ?? middle();
    if (!isEditing()) return pan(x, y);
    aimAt({ x: from.x + x, y: from.y + y });
    reveal(aim);
  } else if (event.key === " " && event.target === canvas && !event.repeat && isEditing()) {
    aimAt(aim ?? middle());
    press(aim);
  }
});
canvas.onkeyup = (event) => event.key === " " && release(aim);
