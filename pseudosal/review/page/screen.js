// Showing a photograph with its mask, at any zoom. Points are in the photograph's pixels.
import { $, clamp, element } from "dom";

const canvas = $("picture"), layer = element("canvas");
const OUTLINE = "#ff288c", SHADE = "#00000080", LARGEST_SCALE = 32;

const scene = { photograph: null, mask: null, masked: true, ring: null };
let scale = 1, centre = { x: 0, y: 0 }, fitted = true, frame;

const fittingScale = ({ width, height }) => Math.min(canvas.clientWidth / width, canvas.clientHeight / height);

export function show(changes) {
  Object.assign(scene, changes);
  if ("photograph" in changes) fitted = true;
  redraw();
}

export function pointAt({ clientX, clientY }) {
  const { left, top, width, height } = canvas.getBoundingClientRect();
  return { x: centre.x + (clientX - left - width / 2) / scale, y: centre.y + (clientY - top - height / 2) / scale };
}

export const middle = () => ({ ...centre });
export const toPixels = (length) => length / scale;

export function zoom(factor, around = centre) {
  if (!scene.photograph) return;
  const fitting = fittingScale(scene.photograph);
  const wanted = clamp(scale * factor, Math.min(fitting, 1), Math.max(fitting, LARGEST_SCALE)), shrink = scale / wanted;
  centre = { x: around.x + (centre.x - around.x) * shrink, y: around.y + (centre.y - around.y) * shrink };
  [scale, fitted] = [wanted, wanted === fitting];
  redraw();
}

export function pan(x, y) {
  centre = { x: centre.x + x, y: centre.y + y };
  redraw();
}

// Moves no further than it must.
export function reveal({ x, y }) {
  const excess = (offset, side) => offset - clamp(offset, -toPixels(side) / 2.2, toPixels(side) / 2.2);
  pan(excess(x - centre.x, canvas.clientWidth), excess(y - centre.y, canvas.clientHeight));
}

export function redraw() {
  const { photograph } = scene;
  if (photograph) {
    if (fitted) scale = fittingScale(photograph);
    const within = (value, side, view) => (side <= view ? side / 2 : clamp(value, view / 2, side - view / 2));
    centre = {
      x: within(centre.x, photograph.width, toPixels(canvas.clientWidth)),
      y: within(centre.y, photograph.height, toPixels(canvas.clientHeight)),
    };
  }
  $("fit").firstChild.textContent = fitted ? "Full size " : "Fit ";
  frame ??= requestAnimationFrame(paint);
}

function paint() {
  frame = undefined;
  const context = cleared(canvas), { photograph, mask, masked, ring } = scene;
  if (!photograph || !canvas.width || !canvas.height) return;
  const { width, height } = photograph;
  context.drawImage(photograph, 0, 0);
  if (mask && masked) {
    const pixel = toPixels(1.5), shifts = [[pixel, 0], [-pixel, 0], [0, pixel], [0, -pixel]];
    paintOutside(context, mask, SHADE, (paper) => paper.fillRect(0, 0, width, height));
    paintOutside(context, mask, OUTLINE, (paper) => shifts.forEach(([x, y]) => paper.drawImage(mask, x, y)));
  }
  if (ring) {
    context.arc(ring.x, ring.y, toPixels(ring.radius), 0, 2 * Math.PI);
    for (const [strokeStyle, thickness] of [["black", 3], ["white", 1.5]]) {
      Object.assign(context, { strokeStyle, lineWidth: toPixels(thickness) }).stroke();
    }
  }
}

// Fills with `colour` what `cover` draws, less the mask.
function paintOutside(context, mask, colour, cover) {
  const paper = cleared(layer);
  cover(paper);
  paper.globalCompositeOperation = "destination-out";
  paper.drawImage(mask, 0, 0);
  paper.resetTransform();
  Object.assign(paper, { globalCompositeOperation: "source-in", fillStyle: colour });
  paper.fillRect(0, 0, layer.width, layer.height);
  context.save();
  context.resetTransform();
  context.drawImage(layer, 0, 0);
  context.restore();
}

function cleared(target) {
  const [width, height] = [canvas.clientWidth, canvas.clientHeight].map((side) => side * devicePixelRatio);
  const context = Object.assign(target, { width, height }).getContext("2d"), ratio = scale * devicePixelRatio;
  context.setTransform(ratio, 0, 0, ratio, width / 2 - centre.x * ratio, height / 2 - centre.y * ratio);
  return context;
}

$("larger").onclick = () => zoom(1.5);
$("smaller").onclick = () => zoom(1 / 1.5);
$("fit").onclick = () => (fitted ? zoom(1 / scale) : show({ photograph: scene.photograph }));
$("peek").onclick = () => {
  $("peek").ariaPressed = scene.masked;
  show({ masked: !scene.masked });
};
new ResizeObserver(redraw).observe(canvas);
