// The kept tubes that nobody has named singly, each with the class that the named ones suggest.
// Naming one changes the others' suggestions in place. Only a key or a button sorts them again, or saves them.

import { get } from "../api.js";
import { count, fill, h, number } from "../dom.js";
import { edit } from "../judging.js";
import { button, command, keyCap } from "../keys.js";
import { link } from "../route.js";
import { allSaved, commitPlanned, session } from "../session.js";
import { TubeGrid } from "./tubes.js";

const POLL_MS = 1000;

const keyOf = ({ video, key }) => `${video} ${key}`;

export class Classes extends TubeGrid {
  emptyText = "";
  offer = { tubes: [], complete: false };
  start = true; // whether the server is to set to work, and to try again what has failed
  sorted = new Set(); // the `keyOf` of the tubes at the last sorting. Later ones have no card, and are not accepted
  suggested = new Map(); // by `keyOf`, those of them whose class would change

  constructor(options) {
    super(options);
    const { detector = "", group = 0 } = options;
    this.options = { detector, group };
    const sort = command("R", "Sort again", () => this.sortAgain(), "List the least sure suggestions first");
    const accept = command("Y", "Accept all", () => this.accept(), "Accept every suggestion in the list");
    this.commands.push(sort, accept);
    this.accepting = button(accept, { disabled: true });
    this.counts = h("div.row.counts.muted");
    this.advice = h("p.advice.muted");
    const filter =
      detector && h("a.button.filter", { href: link("classes"), title: "Show every group's tubes" }, `Group ${group} ×`);
    const buttons = [button(this.judging.reject), button(this.judging.name), button(sort), this.accepting];
    fill(this.toolbar, filter, this.tally, this.relist, this.counts, h("div.row.push", {}, buttons), this.advice);
  }

  async list() {
    await this.ask({ sorting: true });
    const { tubes, limit, complete } = this.offer;
    return { tubes: tubes.slice(0, limit), total: tubes.length, complete };
  }

  get canListAll() {
    return this.offer.complete;
  }

  async cards(tubes) {
    const cards = await super.cards(tubes);
    return cards.map((card) => card && { ...card, suggestion: this.suggested.get(keyOf(card))?.name });
  }

  async refresh() {
    await this.ask();
    await super.refresh();
  }

  close() {
    clearTimeout(this.timer);
  }

  /** Calls take turns, so that an old answer cannot overwrite a newer one. */
  ask({ sorting = false } = {}) {
    const step = async () => {
      const began = performance.now();
      const offer = await get("suggestions", { ...this.options, start: this.start });
      this.start = false;
      const tubes = offer.tubes.map(([video, key, id, name, changes]) => ({ video, key, id, name, changes }));
      this.offer = { ...offer, tubes };
      if (sorting) this.sorted = new Set(tubes.map(keyOf));
      const changing = tubes.filter((tube) => tube.changes && this.sorted.has(keyOf(tube)));
      this.suggested = new Map(changing.map((tube) => [keyOf(tube), tube]));
      this.describe();
      clearTimeout(this.timer);
      const pause = Math.max(POLL_MS, 10 * (performance.now() - began)); // which leaves the server time to work
      if (!offer.complete) this.timer = setTimeout(() => this.element.isConnected && this.refresh(), pause);
    };
    return (this.asking = (this.asking ?? Promise.resolve()).then(step, step));
  }

  describe() {
    const counts = new Map(session.status.classes.map((name) => [name, 0]));
    for (const { name } of this.suggested.values()) counts.set(name, (counts.get(name) ?? 0) + 1);
    const entry = ([name, tubes], place) =>
      (place < 9 || tubes > 0) &&
      h("span", {}, place < 9 && keyCap(`${place + 1}`), " ", name, tubes > 0 && h("b", {}, ` +${number(tubes)}`));
    fill(this.counts, [...counts].map(entry));
    this.accepting.disabled = !this.suggested.size;
    const { waiting, complete, problem } = this.offer;
    const progress = !complete && `Looking at the tubes${waiting ? `: ${number(waiting)} to go` : ""}. `;
    fill(this.advice, problem && h("span.warning", {}, `Some tubes are not listed. ${problem} `), progress, this.nextStep);
  }

  get nextStep() {
    const { tubes, complete, problem } = this.offer;
    if (!tubes.length) return complete && !problem && "No kept tube is left to name.";
    if (!tubes[0].name) return "Name a tube of each kind, and the rest get suggestions.";
    const unlisted = tubes.filter(({ changes }) => changes).length - this.suggested.size;
    if (unlisted) return `Sort again to list ${count(unlisted, "further suggestion")}.`;
    if (!this.suggested.size) return "The named tubes suggest no change. To split a class, name a tube of the other kind.";
    return `${count(this.suggested.size, "suggestion")}, not saved. Sort again, correct the first few, then accept the rest.`;
  }

  async sortAgain() {
    await allSaved();
    this.start = true;
    await this.listAgain();
  }

  accept() {
    commitPlanned(async () => {
      await this.asking;
      const tubes = [...this.suggested.values()];
      const edits = tubes.map((tube) => edit("name", tube, { name: tube.name, suggested: true }));
      return { title: `Accept ${count(edits.length, "suggestion")}`, edits };
    });
  }
}
