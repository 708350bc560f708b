// A whole frame with boxes laid over it.

import { tubeColour } from "./colours.js";
import { boxStyle, h } from "./dom.js";

const DEFAULT_CLASS = "object"; // not worth the part of the picture that it would cover

/** `size` is the video's own. Each of `boxes` has a box, a tube's id and verdict, and perhaps a name. */
export function picture(image, size, boxes) {
  const outline = ({ box, id, verdict, name, chosen = false }) =>
    h(
      "i",
      { style: { ...boxStyle(box, size), color: tubeColour(id, verdict) }, dataset: { verdict, chosen } },
      name !== DEFAULT_CLASS && name && h("b", {}, name),
    );
  const element = h(
    "div.picture",
    { style: { aspectRatio: `${size.width} / ${size.height}` } },
    image,
    boxes.map(outline),
  );
  element.style.setProperty("--shape", size.width / size.height);
  return element;
}
