// The collection at a glance: what an export would hold, and the videos that need a look.

import { get, stillUrl } from "../api.js";
import { count, fill, h, number, searchBox } from "../dom.js";
import { edit } from "../judging.js";
import { link, rememberOptions } from "../route.js";
import { Scroller } from "../scroller.js";
import { commit } from "../session.js";
import { thumbnail } from "../thumbnails.js";

const STATES = {
  all: "All",
  changed: "Edits that no longer fit",
  failed: "Failed",
  damaged: "Damaged",
  empty: "Gave nothing",
};
const BADGES = { ...STATES, missing: "Video missing" }; // which is known only of the rows that are shown

export class Overview {
  commands = [];

  constructor(options) {
    this.options = { search: "", show: "all", ...options };
    this.summary = h("div.summary");
    this.filters = h("div.row");
    this.scroller = new Scroller(h("div.videos"));
    const search = searchBox("Video or class", this.options.search, (value) => this.set("search", value));
    this.scroller.element.prepend(this.summary, h("div.row.filters", {}, search, this.filters));
    this.element = h("section.view.overview", {}, this.scroller.element);
  }

  set(name, value) {
    this.options[name] = value;
    rememberOptions("overview", this.options);
    this.open();
  }

  open() {
    const rows = async (offset) => (await get("videos", { ...this.options, offset })).map(videoRow);
    return Promise.all([this.summarise(), this.scroller.show(rows, "No video matches.")]);
  }

  refresh() {
    return Promise.all([this.summarise(), this.scroller.reload()]);
  }

  async summarise() {
    const { totals, classes, states, problems } = await get("overview");
    const figure = (value, label, remark, href) =>
      h("a.figure", { href }, h("span.muted", {}, label), h("b", {}, number(value)), h("span.muted", {}, remark));
    const most = Math.max(...classes.map(({ boxes }) => boxes));
    const bars = classes.map(({ name, boxes }) =>
      h(
        "a.bar",
        { href: link("tubes", { name, show: "keep" }) },
        h("span", {}, name),
        h("div", {}, h("i", { style: { width: `${(100 * boxes) / most}%` } })),
        h("span.muted", {}, number(boxes)),
      ),
    );
    fill(
      this.summary,
      problems.map((problem) => h("p.alert", {}, problem)),
      figure(totals.images, "Images to export", `of ${count(totals.frames, "frame")}`, link("gallery")),
      figure(totals.blocked, "Frames left out", "as too unsure", link("tubes", { show: "doubtful" })),
      figure(totals.reviewed, "Tubes decided", `of ${number(totals.tubes)}`, link("tubes", { show: "undecided" })),
      h("div.figure.classes", {}, h("span.muted", {}, "Boxes for each class"), bars),
    );
    const filter = ([state, label]) =>
      h(
        "button",
        { ariaPressed: state === this.options.show, disabled: !states[state], onclick: () => this.set("show", state) },
        label,
        h("span.muted", {}, number(states[state] ?? 0)),
      );
    const setAside = h("button", { onclick: () => this.setMisfitsAside() }, "Set these edits aside");
    fill(this.filters, Object.entries(STATES).map(filter), this.options.show === "changed" && setAside);
  }

  async setMisfitsAside() {
    const misfits = await get("misfits", { search: this.options.search });
    await commit(
      "Set old edits aside",
      misfits.map((misfit) => edit("reassign", misfit, { to: null })),
    );
  }
}

function videoRow(video) {
  const flags = video.states.map((state) => h("span.badge", { dataset: { state } }, BADGES[state]));
  const title = h("div.row", {}, h("b", {}, video.name), flags);
  if (video.error) return h("div.video", {}, h("div.poster"), h("div", {}, title, h("p.muted", {}, video.error)));
  const part = (kind, frames) => h(`i.${kind}`, { style: { width: `${(100 * frames) / video.frames}%` } });
  const poster = !video.missing && thumbnail(stillUrl(video.video, video.poster, 240));
  const holds = `${count(video.tubes, "tube")} · ${video.classes.join(", ") || "no labels"}`;
  return h(
    "a.video",
    { href: link("video", { video: video.video }) },
    h("div.poster", {}, poster),
    h("div", {}, title, h("p.muted", {}, holds), video.missing && h("p.muted", {}, video.missing)),
    h(
      "div",
      {},
      h("div.meter", {}, part("exported", video.images), part("blocked", video.blocked)),
      h("p.muted", {}, `${number(video.images)} of ${count(video.frames, "frame")} exported`),
    ),
  );
}
