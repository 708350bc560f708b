// Which frame is on show. A frame's picture and boxes always appear together, and a slow one never holds up a newer wish.

import { clamp } from "../dom.js";

const AHEAD = 3; // frames fetched before they are due
const FPS_WITHOUT_CLOCK = 12;
const LONGEST_PAUSE_MS = 500; // between frames of a time-lapse

export class Playback {
  wanted = 0;
  playing = false;
  #loading = null;
  #again = false;
  #run = null;

  /** `side()` gives the longer side of the pictures to fetch. `onframe` gets the column, boxes and picture or error. */
  constructor(footage, side, onframe) {
    Object.assign(this, { footage, side, onframe, last: footage.frames.length - 1 });
  }

  /** Resolves once the frame is shown. */
  seek(column) {
    this.wanted = clamp(column, 0, this.last);
    this.#again = true;
    return (this.#loading ??= this.#load().finally(() => (this.#loading = null)));
  }

  async #load() {
    while (this.#again) {
      this.#again = false;
      const column = this.wanted;
      const fetching = this.footage.picture(column, this.side()).then(
        (picture) => ({ picture }),
        (error) => ({ error }),
      );
      const [boxes, outcome] = await Promise.all([this.footage.boxes(column), fetching]);
      this.onframe({ column, boxes, ...outcome });
    }
  }

  async play() {
    const run = (this.#run = Symbol());
    this.playing = true;
    let ahead = Promise.resolve();
    if (this.wanted === this.last) await this.seek(0);
    while (run === this.#run && this.wanted < this.last) {
      const next = this.wanted + 1;
      const due = new Promise((resolve) => setTimeout(resolve, this.#interval(next)));
      const coming = Math.min(next + AHEAD, this.last);
      const shown = this.seek(next);
      // One after another, since the server decodes forwards.
      ahead = Promise.all([ahead, shown])
        .then(() => this.footage.picture(coming, this.side()))
        .catch(() => {});
      await Promise.all([due, shown]);
    }
    if (run === this.#run) this.pause();
  }

  pause() {
    this.#run = null;
    this.playing = false;
  }

  #interval(column) {
    const times = this.footage.timestamps;
    return times ? Math.min(1000 * (times[column] - times[column - 1]), LONGEST_PAUSE_MS) : 1000 / FPS_WITHOUT_CLOCK;
  }
}
