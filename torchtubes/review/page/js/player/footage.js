// One video's pictures and boxes, fetched as they are needed. A column is a place among its processed frames.

import { frameUrl, get, request } from "../api.js";

const BLOCK = 128; // columns of boxes in one request
const PICTURES_KEPT = 48;

export class Footage {
  #pictures = new Map();
  #blocks = new Map();

  constructor(video, { frames, timestamps }) {
    Object.assign(this, { video, frames, timestamps });
  }

  /** The first column at or after `frame`. */
  columnOf(frame) {
    const column = this.frames.findIndex((other) => other >= frame);
    return column < 0 ? this.frames.length - 1 : column;
  }

  picture(column, side) {
    const address = frameUrl(this.video, this.frames[column], side);
    const load = async () => createImageBitmap(await (await request(address)).blob());
    const picture = cached(this.#pictures, address, load);
    if (this.#pictures.size > PICTURES_KEPT) this.#pictures.delete(this.#pictures.keys().next().value);
    return picture;
  }

  /** The frame's boxes, each with its tube's key and its role in an export. */
  async boxes(column) {
    const start = column - (column % BLOCK);
    const block = await cached(this.#blocks, start, () =>
      get("boxes", { video: this.video, start, stop: start + BLOCK }),
    );
    return block[column - start];
  }

  forgetBoxes() {
    this.#blocks = new Map();
  }
}

/** Keeps the most recently used entry last, and forgets a failure so that it is tried again. */
function cached(map, key, load) {
  const promise = map.get(key) ?? load();
  promise.catch(() => map.delete(key));
  map.delete(key);
  map.set(key, promise);
  return promise;
}
