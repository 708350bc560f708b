// The box that a click gives. It is only proposed: the person can make it smaller or larger before it is saved.

import { alert } from "../alerts.js";
import { get } from "../api.js";
import { clamp, fill, h } from "../dom.js";
import { button, command } from "../keys.js";

export class Proposal {
  element = h("p.proposal", { role: "status" });
  commands = {
    smaller: command([",", "<"], "Smaller", () => this.#step(-1), "Take a smaller reading of the click"),
    larger: command([".", ">"], "Larger", () => this.#step(1), "Take a larger reading of the click"),
    save: command("Enter", "Save", () => this.box && this.player.ondrawn(this.box), "Save the box of the click"),
  };
  #buttons = Object.values(this.commands).map((each) => button(each, { className: "repeats" }));
  #click = null; // the latest, while it counts
  #readings = null; // its `boxes` from small to large, and the place of the `best`
  #asking = false;

  constructor(player) {
    this.player = player;
  }

  get box() {
    return this.#readings?.boxes[this.#readings.best];
  }

  drop() {
    this.#click = this.#readings = null;
  }

  /** One request at a time, so that hasty clicks cannot take up the connections that edits need. */
  async ask(click) {
    [this.#click, this.#readings] = [click, null];
    if (this.#asking) return;
    this.#asking = true;
    const answer = await get("readings", click).catch((error) => ({ error }));
    this.#asking = false;
    if (this.#click !== click) return this.#click && this.ask(this.#click);
    if (answer.error) {
      this.drop();
      alert(`The click gave no box, but you can drag one. ${answer.error.message}`);
    } else this.#readings = answer;
    this.player.draw();
  }

  #step(by) {
    if (!this.box) return;
    this.#readings.best = clamp(this.#readings.best + by, 0, this.#readings.boxes.length - 1);
    this.player.draw();
  }

  draw() {
    if (!this.box) return fill(this.element, this.player.tool && this.#waitingText());
    const { boxes, best } = this.#readings;
    this.#buttons[0].disabled = best === 0;
    this.#buttons[1].disabled = best === boxes.length - 1;
    fill(this.element, `Reading ${best + 1} of ${boxes.length}`, this.#buttons);
  }

  #waitingText() {
    if (this.#readings) return "No object was found there. Click elsewhere, or drag a box";
    return this.#click ? "Finding the object…" : "Click an object, or drag a box round it";
  }
}
