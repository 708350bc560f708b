// Every video's tubes in one grid, to be judged and named many at a time.
// The list is fixed when it is asked for: a decision changes a card, and never moves another under the cursor.

import { get, post } from "../api.js";
import { clamp, count, fill, h, menu, number, searchBox } from "../dom.js";
import { judgingCommands } from "../judging.js";
import { button, command } from "../keys.js";
import { link, rememberOptions } from "../route.js";
import { Scroller } from "../scroller.js";
import { session } from "../session.js";
import { drawCard, middle } from "./card.js";
import { Loupe, playerLink } from "./loupe.js";

const BATCH = 48;
const SHOW = {
  all: "All tubes",
  undecided: "Not yet decided",
  unnamed: "Kept, with no class",
  keep: "Kept",
  doubtful: "Doubtful",
  reject: "Rejected",
};
const SORT = {
  effect: "Largest effect first",
  video: "By video",
  shape: "By shape",
  size: "By size",
  best: "Highest score first",
  worst: "Lowest score first",
};

export class TubeGrid {
  listed = []; // the video, key and id of each tube in the list
  selected = new Set(); // places in the list
  cursor = 0;
  anchor = 0;
  clicked = false; // whether the cursor is on a card that was clicked, and so looks selected
  relisting = null; // resolves once the list for a new search or menu choice is shown
  emptyText = "No tube matches.";

  constructor(options) {
    this.options = { search: "", show: "all", sort: "effect", ...options };
    const judging = (this.judging = judgingCommands(
      () => this.selection(),
      () => this.onceListed(() => this.advance()),
    ));
    const waiting = (each) => ({ ...each, run: (key) => this.onceListed(() => each.run(key)) });
    const all = command(["A", "Ctrl+A"], "Select all", () => this.selectWhere(() => true), "Select every listed tube");
    const selecting = [
      command(["ArrowLeft", "ArrowRight", "ArrowUp", "ArrowDown"], "Move", (key) => this.step(key)),
      command(
        ["Left", "Right", "Up", "Down"].map((way) => `Shift+Arrow${way}`),
        "Select on the way",
        (key) => this.step(key),
      ),
      command(" ", "Add to the selection, or take out", () => this.choose(this.cursor, { toggle: true })),
      all,
      command("V", "Select the listed tubes of this video", () =>
        this.selectWhere(({ video }) => video === this.listed[this.cursor].video),
      ),
      command("Escape", "Select nothing", () => this.selectWhere(() => false)),
      command("Enter", "Open the tube in its video", () => this.openPlayer()),
    ];
    this.commands = [...Object.values(judging), ...selecting.map(waiting)];
    const option = (name) => (value) => {
      this.options[name] = value;
      rememberOptions("tubes", this.options);
      this.listAgain();
    };
    this.grid = h("div.cards", { role: "listbox", ariaMultiSelectable: "true", ariaLabel: "Tubes" });
    this.scroller = new Scroller(this.grid);
    this.loupe = new Loupe();
    this.tally = h("span.tally.muted");
    this.relist = h("button", { hidden: true, onclick: () => this.open() }, "List the rest too");
    const group =
      options.detector &&
      h("a.button.filter", { href: link("tubes"), title: "Show every group's tubes" }, `Group ${options.group} ×`);
    const name =
      options.name &&
      h("a.button.filter", { href: link("tubes"), title: "Show every class's tubes" }, `Class ${options.name} ×`);
    this.toolbar = h(
      "div.toolbar",
      {},
      group,
      name,
      searchBox("Video or class", this.options.search, option("search")),
      menu("Show", SHOW, this.options.show, option("show")),
      menu("Order", SORT, this.options.sort, option("sort")),
      this.tally,
      this.relist,
      h(
        "div.row.push",
        {},
        [waiting(all), judging.keep, judging.doubt, judging.reject, judging.name].map((each) => button(each)),
      ),
    );
    this.element = h("section.view", {}, this.toolbar, h("div.split", {}, this.scroller.element, this.loupe.element));
  }

  list() {
    return get("tubes", this.options);
  }

  get canListAll() {
    return !session.status.unread;
  }

  cards(tubes) {
    return post("cards", { tubes });
  }

  async open() {
    const asked = (this.asked = Symbol());
    const { tubes, total, complete } = await this.list();
    if (asked !== this.asked) return;
    Object.assign(this, { listed: [], selected: new Set(), cursor: 0, anchor: 0, total, complete });
    Object.assign(this, { touched: false, clicked: false });
    this.relist.hidden = complete;
    await this.scroller.show((offset) => this.makeCards(tubes, offset), this.emptyText);
    if (asked !== this.asked) return;
    this.listed = tubes; // only now can a key act on them, as only now are they shown
    this.mark();
  }

  /** Keys that are pressed meanwhile mean the new list, and never the one that is still on show. */
  listAgain() {
    this.listed = [];
    const listing = this.open().finally(() => this.relisting === shown && (this.relisting = null));
    const shown = (this.relisting = Promise.allSettled([listing]));
    return listing;
  }

  onceListed(job) {
    return this.relisting ? this.relisting.then(job) : job();
  }

  async makeCards(tubes, offset) {
    const cards = await this.cards(tubes.slice(offset, offset + BATCH));
    return cards.map((card, index) => {
      const place = offset + index;
      const element = h("div.card", { role: "option", ariaSelected: this.selected.has(place) });
      element.onclick = (event) => {
        this.choose(place, { range: event.shiftKey, toggle: event.ctrlKey || event.metaKey });
        this.clicked = !(event.shiftKey || event.ctrlKey || event.metaKey);
      };
      element.ondblclick = () => this.openPlayer();
      return this.draw(element, card);
    });
  }

  draw(element, card) {
    element.card = card;
    return drawCard(element, card, (sighting) => element.matches(".cursor") && this.loupe.show(card, sighting));
  }

  async refresh() {
    await this.relisting;
    if (!this.listed.length && this.grid.children.length) return this.open(); // the last listing failed
    const unused = !this.touched && !this.scroller.element.scrollTop;
    if (!this.complete && unused && (!this.listed.length || this.canListAll)) return this.open();
    const [listed, elements] = [this.listed, [...this.grid.children]];
    const cards = await this.cards(listed.slice(0, elements.length));
    if (listed !== this.listed) return;
    cards.forEach((card, place) => {
      if (JSON.stringify(card) !== JSON.stringify(elements[place].card)) this.draw(elements[place], card);
    });
    this.mark();
  }

  selection() {
    const tubes = this.onceListed(() => this.targets());
    return tubes.length === 0 ? null : () => tubes;
  }

  targets() {
    const places = this.selected.size ? [...this.selected] : [this.cursor];
    return places
      .filter((place) => this.listed[place] && this.grid.children[place]?.card !== null)
      .map((place) => this.listed[place]);
  }

  /** After a decision on the tube under the cursor, the next one is up. A selection stays, to be named as well. */
  advance() {
    if (this.selected.size) this.touched = true;
    else this.choose(this.cursor + 1);
  }

  step(key) {
    const columns = getComputedStyle(this.grid).gridTemplateColumns.split(" ").length;
    const distance = { Left: -1, Right: 1, Up: -columns, Down: columns }[key.split("Arrow")[1]];
    this.choose(this.cursor + distance, { range: key.startsWith("Shift"), passing: true });
  }

  choose(place, { range = false, toggle = false, passing = false } = {}) {
    if (!this.listed.length) return;
    const before = this.cursor;
    this.cursor = clamp(place, 0, this.grid.children.length - 1);
    if (range) {
      const [first, last] = [this.anchor, this.cursor].sort((a, b) => a - b);
      this.selected = new Set(Array.from({ length: last - first + 1 }, (_, index) => first + index));
    } else {
      if (toggle && this.clicked && before !== this.cursor) this.selected.add(before);
      if (toggle && !this.selected.delete(this.cursor)) this.selected.add(this.cursor);
      if (!toggle && !passing) this.selected.clear();
      this.anchor = this.cursor;
    }
    Object.assign(this, { touched: true, clicked: false });
    this.mark();
    this.grid.children[this.cursor].scrollIntoView({ block: "nearest" });
  }

  selectWhere(wanted) {
    this.selected = new Set(this.listed.flatMap((tube, place) => (wanted(tube) ? [place] : [])));
    Object.assign(this, { touched: true, clicked: false });
    this.mark();
  }

  mark() {
    [...this.grid.children].forEach((element, place) => {
      element.ariaSelected = this.selected.has(place);
      element.classList.toggle("cursor", place === this.cursor);
    });
    const listed = this.total > this.listed.length ? `The first ${number(this.listed.length)} of ` : "";
    fill(
      this.tally,
      listed,
      count(this.total, "tube"),
      this.selected.size > 0 && h("b", {}, ` · ${number(this.selected.size)} selected`),
    );
    const card = this.grid.children[this.cursor]?.card;
    this.loupe.show(card, card && middle(card));
  }

  openPlayer() {
    const card = this.grid.children[this.cursor]?.card;
    if (card) location.hash = playerLink(card, middle(card));
  }
}
