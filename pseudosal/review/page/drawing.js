// A mask being edited: the one that was loaded, and the steps taken since. It is opaque on the object.
import { element } from "dom";

export class Drawing {
  steps = [];
  undone = [];
  #start;
  #context;

  constructor(start) {
    this.#start = start;
    this.canvas = element("canvas", { width: start.width, height: start.height });
    this.#context = this.canvas.getContext("2d");
    this.#replay();
  }

  // A step is `{erase, region}` with a bitmap, `{erase, points, radius}`, or `{erase}` for everything.
  add(step) {
    this.steps.push(step);
    this.undone = [];
    this.#paint(step);
  }

  extend(point) {
    const stroke = this.steps.at(-1);
    stroke.points.push(point);
    this.#paint(stroke, stroke.points.length - 1);
  }

  undo() {
    this.undone.push(this.steps.pop());
    this.#replay();
  }

  redo() {
    this.steps.push(this.undone.pop());
    this.#paint(this.steps.at(-1));
  }

  #replay() {
    this.#context.reset();
    this.#context.drawImage(this.#start, 0, 0);
    this.steps.forEach((step) => this.#paint(step));
  }

  #paint({ erase, region, points, radius }, from = 0) {
    const context = this.#context, { width, height } = this.canvas;
    context.globalCompositeOperation = erase ? "destination-out" : "source-over";
    Object.assign(context, { strokeStyle: "white", lineCap: "round", lineWidth: 2 * radius });
    if (region) context.drawImage(region, 0, 0, width, height);
    else if (!points) context.clearRect(0, 0, width, height);
    // Piece by piece, as it was drawn, so that a replay gives the same pixels.
    for (let index = from; index < points?.length; index++) {
      const start = points[Math.max(index - 1, 0)], end = points[index];
      context.beginPath();
      context.moveTo(start.x, start.y);
      context.lineTo(end.x + 0.01, end.y); // A line of no length would leave no dot.
      context.stroke();
    }
  }
}
