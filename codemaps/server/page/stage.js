// The query photo, on which an object is clicked, boxed or painted.

import { ACCENT, drawOutlined, newCanvas, rleOf, stencil } from "./masks.js";

const LONG_SIDE = 1100, PAINT_SIDE = 400, BRUSH = 22;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const clamp = (value) => Math.min(Math.max(value, 0), 0.9999);

/** Positions are kept as shares of the width and height; `onMark` gets pixels of the original. */
export class Stage {
  tool = "point";
  #canvas; #onMark; #photo; #size; #backdrop; #paint; #mark; #from = null; #at = [0.5, 0.5]; #keyboard = false;

  constructor(canvas, onMark) {
    this.#canvas = canvas;
    this.#onMark = onMark;
    canvas.onpointerdown = (event) => {
      if (event.button) return;
      canvas.setPointerCapture(event.pointerId);
      this.#keyboard = false;
      this.#begin(this.#place(event), event.shiftKey);
    };
    canvas.onpointermove = (event) => this.#from && this.#move(this.#place(event), event.shiftKey);
    canvas.onpointerup = () => this.#from && this.#finish();
    canvas.onpointercancel = canvas.onblur = () => {
      [this.#from, this.#keyboard] = [null, false];
      this.#draw();
    };
    canvas.onkeydown = (event) => this.#key(event);
  }

  show(photo, size) {
    const fit = (side) => size.map((length) => Math.max(1, Math.round((length * side) / Math.max(...size))));
    [this.#photo, this.#size] = [photo, size];
    [this.#canvas.width, this.#canvas.height] = fit(LONG_SIDE);
    this.#backdrop = newCanvas(...fit(LONG_SIDE));
    this.#paint = newCanvas(...fit(PAINT_SIDE));
    this.select(null, null);
  }

  /** Show a mark and the mask that it became. */
  select(mark, rle) {
    this.#mark = mark;
    const { width, height } = this.#paint;
    if (!this.#from) this.#paint = mark?.sketch ? stencil(mark.sketch, width, height) : newCanvas(width, height);
    drawOutlined(this.#backdrop, this.#photo, rle);
    this.#draw();
  }

  #place(event) {
    const { left, top, width, height } = this.#canvas.getBoundingClientRect();
    return [clamp((event.clientX - left) / width), clamp((event.clientY - top) / height)];
  }

  #key(event) {
    const arrow = ARROWS[event.key];
    if (!arrow && event.key !== "Enter" && event.key !== " ") return;
    event.preventDefault();
    event.stopPropagation();
    this.#keyboard = true;
    if (arrow) return this.#move(this.#at.map((share, axis) => clamp(share + 0.025 * arrow[axis])), event.shiftKey);
    if (this.#from) return this.#finish();
    this.#begin(this.#at, event.shiftKey);
    if (this.tool === "point") this.#finish();
  }

  #begin(place, erase) {
    if (!this.#photo) return;
    this.#from = this.#at = place;
    this.#move(place, erase);
  }

  #move(place, erase) {
    if (this.#from && this.tool === "paint") {
      const { width, height } = this.#paint, brush = this.#paint.getContext("2d");
      Object.assign(brush, { strokeStyle: ACCENT, lineWidth: BRUSH, lineCap: "round" });
      brush.globalCompositeOperation = erase ? "destination-out" : "source-over";
      brush.beginPath();
      brush.moveTo(this.#at[0] * width, this.#at[1] * height);
      brush.lineTo(place[0] * width + 0.01, place[1] * height);
      brush.stroke();
    }
    this.#at = place;
    this.#draw();
  }

  #finish() {
    const [from, to] = [this.#from, this.#at];
    const pixel = (share, axis) => Math.floor(share * this.#size[axis]);
    const corner = (pick) => [0, 1].map((axis) => pixel(pick(from[axis], to[axis]), axis));
    this.#from = null;
    if (this.tool === "paint") {
      const sketch = rleOf(this.#paint);
      this.#onMark(sketch && { sketch });
    } else if (from.every((share, axis) => Math.abs(share - to[axis]) > 0.015)) {
      this.#onMark({ box: [...corner(Math.min), ...corner(Math.max).map((edge) => edge + 1)] });
    } else {
      this.#onMark({ point: to.map(pixel) });
    }
  }

  #draw() {
    if (!this.#photo) return;
    const { width, height } = this.#canvas, context = this.#canvas.getContext("2d");
    const dot = ([x, y], fill) => {
      context.beginPath();
      context.arc(x * width, y * height, 12, 0, 2 * Math.PI);
      context.fillStyle = fill;
      context.fill();
      context.stroke();
    };
    Object.assign(context, { strokeStyle: "#fff", lineWidth: 4 });
    context.drawImage(this.#backdrop, 0, 0);
    if (this.#from && this.tool === "paint") {
      context.globalAlpha = 0.55;
      context.drawImage(this.#paint, 0, 0, width, height);
      context.globalAlpha = 1;
    } else if (this.#from) {
      const [[x0, y0], [x1, y1]] = [this.#from, this.#at];
      context.strokeRect(x0 * width, y0 * height, (x1 - x0) * width, (y1 - y0) * height);
    } else if (this.#mark?.point) {
      dot(this.#mark.point.map((value, axis) => value / this.#size[axis]), ACCENT);
    }
    if (this.#keyboard) dot(this.#at, "#0008");
  }
}
