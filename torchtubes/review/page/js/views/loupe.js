// Beside the grid: the whole frame around one tube, where an object that has no box can be seen.

import { get, request, stillUrl } from "../api.js";
import { count, fill, h } from "../dom.js";
import { verdictBadge } from "../judging.js";
import { keyCap } from "../keys.js";
import { picture } from "../picture.js";
import { link } from "../route.js";

export const playerLink = (tube, { frame }) => link("video", { video: tube.video, tube: tube.key, frame });

export class Loupe {
  element = h("aside.loupe");
  #wanted = null;
  #busy = false;

  /** One frame loads at a time, and those asked for meanwhile are skipped, but for the last. */
  async show(tube, sighting) {
    this.#wanted = { tube, sighting };
    if (this.#busy) return;
    this.#busy = true;
    try {
      for (let shown; shown !== this.#wanted;) await this.#draw((shown = this.#wanted));
    } finally {
      this.#busy = false;
    }
  }

  async #draw({ tube, sighting }) {
    if (!tube || !this.element.isConnected) return fill(this.element);
    const image = h("img", { src: stillUrl(tube.video, sighting.frame, 960), alt: "" });
    const decoded = image.decode().then(
      () => "",
      () =>
        request(image.src).then(
          () => "",
          ({ message }) => message,
        ),
    );
    const [boxes, problem] = await Promise.all([
      get("frame-boxes", { video: tube.video, frame: sighting.frame }),
      decoded,
    ]);
    const marked = boxes.map((box) => ({ ...box, name: null, chosen: box.key === tube.key }));
    const href = playerLink(tube, sighting);
    const facts = {
      Class: tube.name,
      Suggested: tube.suggestion,
      Group: tube.group && `${tube.group[1]}`,
      Score: tube.score.toFixed(2),
      Frames: `${tube.first} to ${tube.last}`,
      Exported: `${tube.exported} of ${count(tube.boxes, "box")}`,
      Unsure: tube.unsure > 0 && `${count(tube.unsure, "frame")}, until it is kept or rejected`,
      Note: tube.note,
      Video: problem,
    };
    fill(
      this.element,
      h("a", { href, ariaLabel: "Open in its video" }, picture(image, tube, marked)),
      h("div.line", {}, h("h2", {}, `${tube.videoName} · tube ${tube.id}`), verdictBadge(tube)),
      h(
        "dl",
        {},
        Object.entries(facts).map(([name, value]) => value && [h("dt", {}, name), h("dd", {}, value)]),
      ),
      h("a.button", { href }, "Open in its video", keyCap("Enter")),
    );
  }
}
