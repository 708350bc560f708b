// A canvas that fills its place sharply, and is drawn in CSS pixels.

import { h } from "../dom.js";

export function makeCanvas(label, redraw) {
  const canvas = h("canvas", { role: "img", ariaLabel: label });
  new ResizeObserver(redraw).observe(canvas);
  return canvas;
}

export function clearCanvas(canvas) {
  const [width, height] = [canvas.clientWidth, canvas.clientHeight].map((side) => Math.round(side * devicePixelRatio));
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  const context = canvas.getContext("2d");
  context.reset();
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = `600 11px ${getComputedStyle(canvas).fontFamily}`;
  context.textBaseline = "middle";
  return context;
}

/** Calls `move` while the pointer that went down in `event` is held, and then `end`. */
export function drag(event, move, end = () => {}) {
  const canvas = event.target;
  const listening = new AbortController();
  const finish = (completed) => () => {
    listening.abort();
    end(completed);
  };
  canvas.setPointerCapture(event.pointerId);
  canvas.addEventListener("pointermove", move, listening);
  canvas.addEventListener("pointerup", finish(true), listening);
  canvas.addEventListener("pointercancel", finish(false), listening);
}
