// Beside the stage: edits that no longer fit, the video's likely faults, tubes and regions, and its history.

import { tubeColour } from "../colours.js";
import { fill, h, scrollWithin } from "../dom.js";
import { edit, verdictBadge } from "../judging.js";
import { commit, revoke } from "../session.js";
import { faultRow } from "./faults.js";

const MAX_ROWS = 200;

export class Panel {
  element = h("div.lists");
  history = h("div.lists.history");
  #rows = new Map();

  constructor(player) {
    this.player = player;
  }

  draw() {
    const { tubes, regions, misfits, faults, history } = this.player.detail;
    const section = (title, rows) => rows.length > 0 && [h("h3", {}, title), rows];
    const nearby = tubes.length > MAX_ROWS; // then the timeline is the way to the others
    const listed = nearby ? tubes.filter((tube) => this.#isPresent(tube)).slice(0, MAX_ROWS) : tubes;
    this.#rows = new Map([...listed.map((tube) => [tube.key, this.#tube(tube)])]);
    const tubeRows = [...this.#rows.values()];
    for (const region of regions) this.#rows.set(region.key, this.#region(region));
    for (const fault of faults) this.#rows.set(fault.key, faultRow(this.player, fault));
    fill(
      this.element,
      section(
        "Edits that no longer fit",
        misfits.map((misfit) => this.#misfit(misfit)),
      ),
      section(
        "Likely identity faults",
        faults.map(({ key }) => this.#rows.get(key)),
      ),
      section(nearby ? "Tubes in this frame" : "Tubes", tubeRows),
      section(
        "Ignored regions",
        regions.map(({ key }) => this.#rows.get(key)),
      ),
    );
    const actions = history.map((action) => this.#action(action));
    fill(this.history, section("History", actions));
    this.#mark();
  }

  /** After a change of frame or selection. */
  update() {
    if (this.player.detail.tubes.length > MAX_ROWS) this.draw();
    else this.#mark();
  }

  reveal(key) {
    const row = this.#rows.get(key);
    if (row) scrollWithin(this.element, row.offsetTop, row.offsetHeight);
  }

  #mark() {
    for (const [key, row] of this.#rows) row.ariaPressed = this.player.selected.has(key) || key === this.player.fault;
    for (const tube of this.player.detail.tubes)
      this.#rows.get(tube.key)?.classList.toggle("absent", !this.#isPresent(tube));
    for (const button of this.element.querySelectorAll(".heir"))
      button.disabled = this.player.selectedTubes().length !== 1;
  }

  #isPresent({ runs }) {
    return runs[0][0] <= this.player.column && this.player.column < runs.at(-1)[1];
  }

  #action({ id, title, videos, frames }) {
    const { player } = this;
    const text = videos > 1 ? `${title}, in ${videos} videos` : title;
    const span = frames && (frames[0] === frames[1] ? `frame ${frames[0]}` : `frames ${frames.join("–")}`);
    const goThere = () => player.seek(player.footage.columnOf(frames[0]));
    return h(
      "div.item.action",
      {},
      h("span.muted", { title: text }, text),
      span && h("button.frames", { onclick: goThere, title: "Go there" }, span),
      h("button", { onclick: () => revoke({ id, title }) }, "Undo"),
    );
  }

  #tube(tube) {
    return h(
      "button.item.tube",
      { title: tube.note ?? "", onclick: (event) => this.player.goToTube(tube, event.shiftKey) },
      h("i", { style: { background: tubeColour(tube.id, tube.verdict) } }),
      h("span", {}, h("b", {}, tube.id), " ", tube.name),
      h("span.muted", {}, tube.score.toFixed(2)),
      verdictBadge(tube),
    );
  }

  #region({ key, first, last }) {
    const span = first === 0 && last === null ? "In every frame" : `Frames ${first} to ${last ?? "the end"}`;
    return h("button.item.region", { onclick: () => this.player.select(key) }, h("span", {}, span));
  }

  #misfit({ key, summary, seen, movable }) {
    const { player } = this;
    const settle = (title, to) => commit(title, [edit("reassign", { video: player.video, key }, { to })]);
    const handOver = () =>
      settle(`Give old edits to tube ${player.selectedTubes()[0].id}`, player.selectedTubes()[0].key);
    return h(
      "div.misfit",
      {},
      h("p", {}, summary),
      h(
        "div.row",
        {},
        seen && h("button", { onclick: () => player.showSighting(seen) }, "Show"),
        movable && h("button.heir", { onclick: handOver }, "Apply to selected"),
        h("button", { onclick: () => settle("Set old edits aside", null) }, "Set aside"),
      ),
    );
  }
}
