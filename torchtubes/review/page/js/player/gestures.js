// The pointer on the stage: selecting, moving, resizing, drawing and panning.

import { clamp } from "../dom.js";
import { drag } from "./canvas.js";

const GRIP = 6; // CSS pixels from an edge that still take hold of it
const SLOP = 3; // CSS pixels that a click may wander
const MIN_SIDE = 2; // of the video's pixels

/**
 * `player` gives `tool`, and hears `pause()`, `select(key, adding)`, `onpoint(point)`, `ondrawn(box)` and
 * `onmoved(shape, box)`.
 */
export function attachGestures(stage, player) {
  const { canvas } = stage;
  canvas.onpointermove = (event) => {
    if (!event.buttons) canvas.style.cursor = player.tool ? "crosshair" : cursorFor(grab(stage, stage.pointOf(event)));
  };
  canvas.onpointerdown = (event) => {
    if (event.button) return;
    const start = stage.pointOf(event);
    const held = player.tool
      ? { shape: { box: [...start, ...start] }, edges: [false, false, true, true] }
      : grab(stage, start);
    if (held) player.pause();
    let moved = false;
    const move = (next) => {
      moved ||= Math.hypot(next.clientX - event.clientX, next.clientY - event.clientY) > SLOP;
      if (!moved) return;
      const shift = stage.pointOf(next).map((value, axis) => value - start[axis]);
      if (!held) return stage.panTo(stage.centre.map((value, axis) => value - shift[axis]));
      stage.sketch = { key: held.shape.key, box: reshape(held, shift, stage.size) };
      stage.draw();
    };
    drag(event, move, async (completed) => {
      const box = stage.sketch?.box;
      if (completed && !moved) {
        if (player.tool) player.onpoint(start);
        else player.select(shapeAt(stage, start)?.key ?? held?.shape.key, event.shiftKey);
      }
      if (completed && box && Math.min(box[2] - box[0], box[3] - box[1]) >= MIN_SIDE) {
        await (held.shape.key ? player.onmoved(held.shape, box) : player.ondrawn(box));
      }
      if (stage.sketch?.box === box) stage.sketch = null;
      stage.draw();
    });
  };
}

/** The smallest shape under the point, so that one inside another can be reached. */
function shapeAt(stage, [x, y]) {
  const area = ({ box }) => (box[2] - box[0]) * (box[3] - box[1]);
  const under = stage.scene.shapes.filter(({ box }) => x >= box[0] && x <= box[2] && y >= box[1] && y <= box[3]);
  return under.sort((a, b) => area(a) - area(b))[0];
}

/** Which edges a drag from the point would move. Only a selected shape can be taken, so panning moves no box. */
function grab(stage, point) {
  const reach = GRIP / stage.scale;
  const near = ({ box }) =>
    [0, 1].every((axis) => point[axis] > box[axis] - reach && point[axis] < box[axis + 2] + reach);
  const shape = stage.scene.shapes.find((shape) => shape.selected && near(shape));
  if (!shape) return null;
  const inward = (axis) => Math.min(reach, (shape.box[axis + 2] - shape.box[axis]) / 4);
  const edges = shape.box.map((value, side) =>
    side < 2 ? point[side] < value + inward(side) : point[side - 2] > value - inward(side - 2),
  );
  return { shape, edges: edges.includes(true) ? edges : [true, true, true, true] };
}

function cursorFor(held) {
  if (!held) return "default";
  const [left, top, right, bottom] = held.edges;
  return left && right ? "move" : `${top ? "n" : bottom ? "s" : ""}${left ? "w" : right ? "e" : ""}-resize`;
}

function reshape({ shape, edges }, shift, { width, height }) {
  const { box } = shape;
  const moved = box.map((value, side) => {
    const [axis, limit] = [side % 2, side % 2 ? height : width];
    // A whole box stops at the frame's edge, and keeps its size.
    if (!edges.includes(false))
      return value + clamp(shift[axis], Math.min(-box[axis], 0), Math.max(limit - box[axis + 2], 0));
    return edges[side] || !shape.key ? clamp(value + edges[side] * shift[axis], 0, limit) : value;
  });
  const [x1, y1, x2, y2] = moved.map((value) => Math.round(value * 10) / 10);
  return [Math.min(x1, x2), Math.min(y1, y2), Math.max(x1, x2), Math.max(y1, y2)];
}
