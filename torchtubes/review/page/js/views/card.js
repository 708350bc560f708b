// One tube in the grid. Moving the pointer across it runs through the tube's life.

import { url } from "../api.js";
import { EXPORTED, tubeColour } from "../colours.js";
import { boxStyle, clamp, count, fill, h } from "../dom.js";
import { verdictBadge } from "../judging.js";
import { session } from "../session.js";
import { showThumbnail, thumbnail } from "../thumbnails.js";

const CONTEXT = 1.5; // a crop's side over the box's longer one, so that a box that cuts its object shows it
const MIN_SIDE = 48;

export const middle = (tube) => tube.sightings[tube.sightings.length >> 1];

export const cropColour = ({ id, verdict }) => (verdict === "keep" ? EXPORTED : tubeColour(id, verdict));

export function drawCrop(tube, color, onsighting = () => {}) {
  const image = thumbnail();
  const outline = h("i", { style: { color } });
  const crop = h("div.crop", {}, image, outline);
  let shown;
  const show = (sighting) => {
    if (sighting === shown) return;
    const { frame, box } = (shown = sighting);
    const [left, top, side] = windowAround(box, tube);
    const inside = box.map((value, axis) => value - (axis % 2 ? top : left));
    image.onload = () => Object.assign(outline.style, boxStyle(inside, { width: side, height: side }));
    showThumbnail(image, url("crop", { video: tube.video, frame, left, top, side }));
  };
  crop.onpointermove = (event) => {
    const { left, width } = crop.getBoundingClientRect();
    const last = tube.sightings.length - 1;
    const before = shown;
    show(tube.sightings[clamp(Math.floor(((event.clientX - left) / width) * (last + 1)), 0, last)]);
    if (shown !== before) onsighting(shown);
  };
  crop.onpointerleave = () => show(middle(tube));
  show(middle(tube));
  return crop;
}

export function drawCard(element, tube, onsighting) {
  if (!tube) return fill(element, h("div.crop.gone.muted", {}, "No longer a tube"));
  const crop = drawCrop(tube, cropColour(tube), onsighting);
  crop.append(verdictBadge(tube));
  element.dataset.verdict = tube.verdict;
  const effect = tube.unsure
    ? h("span.warning", {}, `unsure in ${count(tube.unsure, "frame")}`)
    : count(tube.boxes, "box");
  return fill(
    element,
    crop,
    h("div.line", {}, className(tube), h("span.muted", {}, tube.score.toFixed(2))),
    h("div.line.muted", {}, h("span", { title: tube.videoName }, tube.videoName), h("span", {}, effect)),
  );
}

function className({ name, named, suggestion }) {
  if (!suggestion) return h("b.class", {}, name);
  const style = { borderColor: tubeColour(session.status.classes.indexOf(suggestion) + 1) };
  return h("b.class.suggestion", { style, title: "Suggested, and not saved" }, `${suggestion}?`, named && h("s", {}, name));
}

/** A square around the box: inside the frame if it fits, else centred on the frame. */
function windowAround([x1, y1, x2, y2], { width, height }) {
  const side = Math.round(Math.min(Math.max(CONTEXT * Math.max(x2 - x1, y2 - y1), MIN_SIDE), Math.max(width, height)));
  const start = (centre, length) =>
    Math.round(side > length ? (length - side) / 2 : clamp(centre - side / 2, 0, length - side));
  return [start((x1 + x2) / 2, width), start((y1 + y2) / 2, height), side];
}
