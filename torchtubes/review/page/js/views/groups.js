// The groups of look-alikes from `learn`, to be named or rejected whole.

import { get } from "../api.js";
import { clamp, count, fill, h, leaves, number } from "../dom.js";
import { classOfKey, typedClass } from "../judging.js";
import { button, command, keyCap } from "../keys.js";
import { link, rememberOptions } from "../route.js";
import { commit, session } from "../session.js";
import { cropColour, drawCrop, middle } from "./card.js";
import { playerLink } from "./loupe.js";

const COMPLETIONS = "class-names";

const keyOf = (group) => `${group.detector} ${group.number}`;
const isDecided = (group) => group.rejected || (group.names.length === 1 && group.names[0] !== "");

export class Groups {
  rows = [];

  constructor(options) {
    this.cursor = Number(options.at) || 0;
    const onCurrent = (act) => (key) => this.rows[this.cursor] && act(this.rows[this.cursor], key);
    const decision = (act) =>
      onCurrent((row, key) => {
        if (act(row, key)) this.choose(this.cursor + 1);
      });
    const pick = (row, key) => classOfKey(key) && row.name(classOfKey(key));
    const name = command(
      "C",
      "Name",
      onCurrent(({ input }) => input.select()),
      "Name the group's class",
    );
    const reject = command(
      "X",
      "Reject",
      decision((row) => row.judge(true)),
      "Reject the group: it is background",
    );
    this.commands = [
      name,
      command([..."123456789"], "", decision(pick), "Give one of the classes named so far"),
      reject,
      command(
        "U",
        "",
        onCurrent((row) => row.group.rejected && row.judge(false)),
        "Take the rejection back",
      ),
      command(
        "S",
        "",
        onCurrent((row) => row.split.click()),
        "Split the group, by naming a few of its tubes",
      ),
      command(["ArrowUp", "ArrowDown"], "Move", (key) => this.choose(this.cursor + (key === "ArrowUp" ? -1 : 1))),
      command(
        "Enter",
        "Show the group's tubes",
        onCurrent((row) => row.tubes.click()),
      ),
    ];
    this.list = h("div.groups");
    this.gone = h("div.figure.earlier", { hidden: true });
    this.tally = h("span.tally");
    this.classes = h("div.row.muted");
    this.completions = h("datalist", { id: COMPLETIONS });
    const toolbar = h("div.toolbar", {}, this.tally, this.classes, h("div.row.push", {}, button(name), button(reject)));
    this.element = h("section.view", {}, toolbar, h("div.scroller", {}, this.list, this.gone), this.completions);
  }

  async open() {
    await this.refresh();
    this.rows[this.cursor]?.element.scrollIntoView({ block: "nearest" });
  }

  close() {
    this.rows.forEach(({ input }) => input.blur()); // which saves a name that is being typed
  }

  /** Rows are changed in place, so that a name that is being typed stays. */
  async refresh() {
    const asked = (this.asked = Symbol());
    const { groups, gone } = await get("groups");
    if (asked !== this.asked) return;
    const current = this.rows[this.cursor];
    const old = new Map(this.rows.map((row) => [keyOf(row.group), row]));
    const several = new Set(groups.map(({ detector }) => detector)).size > 1;
    this.rows = groups.map((group) => (old.get(keyOf(group)) ?? this.makeRow()).show(group, several));
    for (const row of old.values()) if (!this.rows.includes(row)) row.element.remove();
    this.rows.forEach(({ element }, place) => {
      if (!element.parentNode) this.list.insertBefore(element, this.list.children[place]);
    });
    if (current) this.cursor = this.rows.indexOf(current);
    this.mark();

    const progress = `${number(groups.filter(isDecided).length)} of ${count(groups.length, "group")} decided`;
    fill(this.tally, groups.length ? progress : "No groups. They come from torchtubes learn.");
    const { classes } = session.status;
    fill(
      this.classes,
      classes.slice(0, 9).map((name, place) => h("span", {}, keyCap(`${place + 1}`), " ", name)),
    );
    if (this.completions.children.length !== classes.length) {
      fill(
        this.completions,
        classes.map((value) => h("option", { value })),
      );
    }
    this.gone.hidden = !gone.length;
    fill(
      this.gone,
      h("h2", {}, "Decisions on groups that are gone"),
      h("p.muted", {}, "Each run of learn makes its own groups, so these are kept, but apply to none of those above."),
      gone.map(goneLine),
    );
  }

  makeRow() {
    const row = new GroupRow(() => this.choose(this.cursor + 1));
    row.element.onpointerdown = row.input.onfocus = () => this.choose(this.rows.indexOf(row), { scroll: false });
    return row;
  }

  choose(place, { scroll = true } = {}) {
    this.cursor = place;
    this.mark();
    rememberOptions("groups", { at: this.cursor });
    if (scroll) this.rows[this.cursor].element.scrollIntoView({ block: "nearest" });
  }

  mark() {
    if (this.rows.length) this.cursor = clamp(this.cursor, 0, this.rows.length - 1);
    this.rows.forEach(({ element }, place) => element.classList.toggle("cursor", place === this.cursor));
  }
}

class GroupRow {
  /** `onentered` runs when a name is ended with Enter. */
  constructor(onentered) {
    this.title = h("h2");
    this.badge = h("span.badge", { dataset: { reviewed: true } });
    this.counts = h("span.counts.muted");
    this.input = h("input", { maxLength: 200, autocomplete: "off" });
    this.input.setAttribute("list", COMPLETIONS);
    this.input.oninput = () => (this.typed = true);
    this.input.onblur = () => this.finishTyping();
    this.input.onkeydown = (event) => {
      if (event.key === "Escape" && !event.isComposing) this.typed = false;
      if (leaves(event) && event.key === "Enter") onentered();
    };
    this.rejection = h("button", { onclick: () => this.judge(!this.group.rejected) });
    this.tubes = h("a.button", { title: "To name or reject those that do not belong" }, "Show tubes");
    this.split = h("a.button", { title: "Name a few of its tubes, and get suggestions for the rest" }, "Split");
    this.crops = h("div.crops");
    const facts = h("div.row", {}, this.title, this.badge, this.counts);
    const controls = h("div.row.push", {}, this.input, this.rejection, this.split, this.tubes);
    this.element = h("article.group", {}, h("div.row", {}, facts, controls), this.crops);
  }

  get savedName() {
    return this.group.names.length === 1 ? this.group.names[0] : "";
  }

  show(group, withDetector) {
    const crops = ({ crops }) => crops.map(({ key, verdict }) => key + verdict).join();
    if (!this.group || crops(group) !== crops(this.group)) fill(this.crops, group.crops.map(cropLink));
    this.group = group;
    this.element.dataset.rejected = group.rejected;
    fill(this.title, `Group ${group.number}`, withDetector && h("span.muted", {}, ` of ${shortened(group.detector)}`));
    this.badge.hidden = !isDecided(group);
    this.badge.dataset.verdict = group.rejected ? "reject" : "keep";
    fill(this.badge, "✓ ", group.rejected ? "Rejected" : this.savedName);
    const counts = [
      count(group.tubes, "tube") + (group.doubtful ? `, ${number(group.doubtful)} of them doubtful` : ""),
      `${count(group.exported, "box")} to export`,
      count(group.videos, "video"),
      group.apart > 0 && `${number(group.apart)} named or rejected singly`,
    ];
    fill(this.counts, counts.filter(Boolean).join(" · "));
    fill(this.rejection, group.rejected ? "Restore" : "Reject");
    this.tubes.href = link("tubes", { detector: group.detector, group: group.number });
    this.split.href = link("classes", { detector: group.detector, group: group.number });
    this.input.ariaLabel = `Class of group ${group.number}`;
    const mixed = group.names.map((name) => name || "no name").join(" or ");
    this.input.placeholder = group.names.length > 1 ? `Now ${mixed}` : "Name the class";
    this.showName();
    return this;
  }

  showName() {
    if (!this.typed && !this.saving && this.input.value !== this.savedName) this.input.value = this.savedName;
  }

  async finishTyping() {
    const [typed, name] = [this.typed, typedClass(this.input.value)];
    this.typed = false;
    if (typed && (this.saving || name !== this.savedName)) {
      const saving = (this.saving = this.name(name));
      await saving;
      if (this.saving === saving) this.saving = null;
    }
    this.showName();
  }

  name(name) {
    return this.save(`Name group ${this.group.number} ${name || "by default"}`, "name-group", { name: name || null });
  }

  judge(rejected) {
    return this.save(`${rejected ? "Reject" : "Restore"} group ${this.group.number}`, "judge-group", { rejected });
  }

  save(title, op, fields) {
    return commit(title, [{ op, detector: this.group.detector, group: this.group.number, ...fields }]);
  }
}

const shortened = (detector) => `detector ${detector.slice(0, 8)}`;

function cropLink(tube) {
  const place = { href: playerLink(tube, middle(tube)), title: tube.videoName, tabIndex: -1 };
  return h("a", { ...place, dataset: { verdict: tube.verdict } }, drawCrop(tube, cropColour(tube)));
}

function goneLine({ detector, number, name, rejected }) {
  const deeds = [name && `named ${name}`, rejected && "rejected"].filter(Boolean).join(" and ");
  return h("p", {}, `Group ${number} of ${shortened(detector)} was ${deeds}.`);
}
