// Masks over the pictures of a list: only those in sight, and one at a time, as each takes the server a while.

import { alert } from "./alerts.js";
import { get } from "./api.js";
import { tubeColour } from "./colours.js";

export class MaskLoader {
  on = false;
  #wanted = new WeakMap(); // by picture, its video, frame and size
  #inSight = new Set();
  #busy = false;
  #observer = new IntersectionObserver((entries) => {
    for (const { target, isIntersecting } of entries) this.#inSight[isIntersecting ? "add" : "delete"](target);
    this.#loadNext();
  });

  constructor(onfailure) {
    this.onfailure = onfailure;
  }

  turn(on) {
    this.on = on;
    this.#loadNext();
  }

  watch(picture, image) {
    if (!image.boxes.some(({ id }) => id !== undefined)) return;
    this.#wanted.set(picture, image);
    // Only once its frame has come, so that one missing video does not end the masks of the others.
    picture.querySelector("img").addEventListener("load", () => this.#observer.observe(picture), { once: true });
  }

  async #loadNext() {
    const picture = [...this.#inSight].find((each) => each.isConnected && this.#wanted.has(each));
    if (!this.on || this.#busy || !picture) return;
    const { video, frame, width, height } = this.#wanted.get(picture);
    this.#busy = picture.ariaBusy = true;
    try {
      picture.querySelector("img").after(overlay(await get("masks", { video, frame }), width, height));
      this.#wanted.delete(picture);
    } catch (error) {
      this.onfailure();
      alert(`No masks. ${error.message}`);
    }
    this.#busy = picture.ariaBusy = false;
    this.#loadNext();
  }
}

function overlay(masks, width, height) {
  const svg = (tag, attributes) => {
    const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
    return element;
  };
  const path = ({ id, polygons }) =>
    svg("path", { d: polygons.map((points) => `M${points}Z`).join(""), fill: tubeColour(id) });
  const element = svg("svg", { viewBox: `0 0 ${width} ${height}` });
  element.append(...masks.map(path));
  return element;
}
