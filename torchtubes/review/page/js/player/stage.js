// The frame with its boxes and regions, zoomed and panned.

import { tubeColour, UNUSED } from "../colours.js";
import { clamp } from "../dom.js";
import { clearCanvas, makeCanvas } from "./canvas.js";

const MAX_ZOOM = 24;
const REMARKS = { unsure: "unsure", repeat: "repeat", rejected: "rejected", ignored: "ignored" };

export class Stage {
  zoom = 1;
  bare = false;
  sketch = null; // the key and box of what is being dragged
  scene = { picture: null, shapes: [], proposed: null }; // a shape is a tube's box or a region

  constructor(size) {
    this.size = size;
    this.centre = [size.width / 2, size.height / 2];
    this.canvas = makeCanvas("The frame and its boxes", () => this.draw());
    this.canvas.onwheel = (event) => {
      event.preventDefault();
      this.zoomBy(Math.exp(-event.deltaY / 400), this.pointOf(event));
    };
  }

  get scale() {
    return this.zoom * Math.min(this.canvas.clientWidth / this.size.width, this.canvas.clientHeight / this.size.height);
  }

  /** Where on the canvas the frame's corner is. */
  get origin() {
    return [this.canvas.clientWidth, this.canvas.clientHeight].map(
      (side, axis) => side / 2 - this.centre[axis] * this.scale,
    );
  }

  pointOf(event) {
    const { left, top } = this.canvas.getBoundingClientRect();
    return [event.clientX - left, event.clientY - top].map((value, axis) => (value - this.origin[axis]) / this.scale);
  }

  zoomBy(factor, fixed = this.centre) {
    const before = this.zoom;
    this.zoom = clamp(before * factor, 1, MAX_ZOOM);
    this.panTo(this.centre.map((value, axis) => fixed[axis] + ((value - fixed[axis]) * before) / this.zoom));
    this.onzoom();
  }

  panTo(centre) {
    const room = [this.canvas.clientWidth, this.canvas.clientHeight];
    this.centre = [this.size.width, this.size.height].map((side, axis) => {
      const half = Math.min(room[axis] / this.scale, side) / 2;
      return clamp(centre[axis], half, side - half);
    });
    this.draw();
  }

  draw() {
    const context = clearCanvas(this.canvas);
    const { picture, shapes, proposed } = this.scene;
    const { scale, origin } = this;
    if (picture) context.drawImage(picture, ...origin, this.size.width * scale, this.size.height * scale);
    if (this.bare) return;
    const drawn = shapes.map((shape) =>
      shape.key && shape.key === this.sketch?.key ? { ...shape, box: this.sketch.box } : shape,
    );
    if (this.sketch && !this.sketch.key) drawn.push({ ...this.sketch, selected: true });
    else if (proposed) drawn.push({ box: proposed, selected: true, fixed: true });
    const rank = ({ selected, role, region }) => (selected ? 3 : region ? 0 : role === "label" ? 2 : 1);
    for (const shape of drawn.sort((a, b) => rank(a) - rank(b))) {
      const [x1, y1, x2, y2] = shape.box.map((value, axis) => origin[axis % 2] + value * scale);
      drawShape(context, shape, [x1, y1, x2 - x1, y2 - y1]);
    }
  }
}

function drawShape(context, { id, verdict, name, role, gap, region, selected, fixed }, [x, y, width, height]) {
  const firm = role === "label" || role === "unsure";
  const colour = firm ? tubeColour(id, verdict) : role ? UNUSED : "#fff";
  if (region || role === "unsure")
    hatch(context, [x, y, width, height], region ? "#000a" : `${colour}1f`, `${colour}55`);
  context.setLineDash(role === "label" || selected ? [] : [5, 4]);
  for (const [stroke, extra] of [
    ["#0007", 2],
    [colour, 0],
  ]) {
    context.strokeStyle = stroke;
    context.lineWidth = (firm || selected ? 2 : 1) + extra;
    context.strokeRect(x, y, width, height);
  }
  context.setLineDash([]);
  if (region || (role && (firm || selected))) {
    const text = region ? "ignore" : `${id ?? ""} ${gap ? "gap" : (REMARKS[role] ?? name)}`.trim();
    const top = y >= 17 ? y - 17 : y + height + 1;
    context.fillStyle = colour;
    context.fillRect(x - 1, top, context.measureText(text).width + 10, 16);
    context.fillStyle = "#0b0d12";
    context.fillText(text, x + 4, top + 8.5);
  }
  if (!selected || fixed) return;
  Object.assign(context, { fillStyle: "#fff", strokeStyle: "#0b0d12", lineWidth: 1 });
  for (const [left, top] of [
    [x, y],
    [x + width, y],
    [x, y + height],
    [x + width, y + height],
  ]) {
    context.fillRect(left - 3.5, top - 3.5, 7, 7);
    context.strokeRect(left - 3.5, top - 3.5, 7, 7);
  }
}

function hatch(context, [x, y, width, height], ground, lines) {
  context.save();
  context.beginPath();
  context.rect(x, y, width, height);
  context.clip();
  Object.assign(context, { fillStyle: ground, strokeStyle: lines, lineWidth: 1 });
  context.fill();
  context.beginPath();
  for (let offset = -height; offset < width; offset += 9) {
    context.moveTo(x + offset, y + height);
    context.lineTo(x + offset + height, y);
  }
  context.stroke();
  context.restore();
}
