// Time from left to right: what becomes of each frame, and below that each tube as a bar.

import { DAMAGED, EXPORTED, tubeColour, UNSURE } from "../colours.js";
import { clamp, count, fill, h, scrollWithin } from "../dom.js";
import { clearCanvas, drag, makeCanvas } from "./canvas.js";

const RULER = 34;
const LANE = 16;
const MIN_LANES = 3;
const MIN_COLUMNS = 20; // in view at the closest zoom
const MIN_TICK_GAP = 70;

export class Timeline {
  bars = [];

  constructor(player) {
    this.player = player;
    this.length = player.footage.frames.length;
    this.view = [0, this.length]; // the columns in sight
    this.ruler = makeCanvas("Frames", () => this.draw());
    this.lanes = makeCanvas("Tubes over time", () => this.draw());
    this.ruler.style.height = `${RULER}px`;
    this.scroller = h("div.lanes", { onscroll: () => this.countHiddenLanes() }, this.lanes);
    this.more = h("button.more.repeats", { hidden: true, onclick: () => this.turnPage() });
    this.element = h("div.timeline", {}, this.ruler, this.scroller, this.more);
    for (const canvas of [this.ruler, this.lanes]) {
      canvas.onpointerdown = (event) => this.press(event);
      canvas.onwheel = (event) => {
        if (canvas === this.ruler || event.ctrlKey) this.zoom(event);
      };
    }
    this.ruler.title = "Drag to scrub. Scroll to zoom.";
  }

  /** Packs the tubes into as few lanes as hold them side by side, the kept ones on top and the rejected last. */
  arrange(tubes) {
    const spans = tubes.map((tube) => ({ tube, start: tube.runs[0][0], stop: tube.runs.at(-1)[1] }));
    this.bars = spans.sort((a, b) => a.start - b.start);
    let lanes = 0;
    for (const verdict of ["keep", "doubtful", "reject"]) {
      const ends = [];
      for (const bar of this.bars.filter(({ tube }) => tube.verdict === verdict)) {
        const free = ends.findIndex((end) => end <= bar.start);
        const lane = free < 0 ? ends.length : free;
        ends[lane] = bar.stop;
        bar.lane = lanes + lane;
      }
      lanes += ends.length;
    }
    this.lanes.style.height = `${Math.max(lanes, MIN_LANES) * LANE}px`;
  }

  /** How many lanes are scrolled out of sight above, and below. */
  get hiddenLanes() {
    const { scrollTop, scrollHeight, clientHeight } = this.scroller;
    return [scrollTop, scrollHeight - clientHeight - scrollTop].map((pixels) => Math.round(pixels / LANE));
  }

  countHiddenLanes() {
    const [above, below] = this.hiddenLanes;
    this.more.hidden = above + below === 0;
    fill(this.more, below ? `↓ ${count(below, "more lane")}` : `↑ ${count(above, "more lane")}`);
  }

  turnPage() {
    this.scroller.scrollTop = this.hiddenLanes[1] ? this.scroller.scrollTop + this.scroller.clientHeight : 0;
  }

  revealTube(key) {
    const bar = this.bars.find(({ tube }) => tube.key === key);
    if (bar) scrollWithin(this.scroller, bar.lane * LANE, LANE);
  }

  position(event) {
    const { left, width } = this.ruler.getBoundingClientRect();
    return this.view[0] + ((event.clientX - left) / width) * (this.view[1] - this.view[0]);
  }

  press(event) {
    const scrub = (next) => this.player.seek(Math.floor(this.position(next)));
    const [at, lane] = [this.position(event), Math.floor(event.offsetY / LANE)];
    const bar = this.bars.find((bar) => bar.lane === lane && bar.start <= at && at < bar.stop);
    if (bar && event.target === this.lanes) this.player.select(bar.tube.key, event.shiftKey);
    scrub(event);
    drag(event, scrub);
  }

  zoom(event) {
    event.preventDefault();
    const [at, before] = [this.position(event), this.view[1] - this.view[0]];
    const span = Math.min(Math.max(before * Math.exp(event.deltaY / 300), MIN_COLUMNS), this.length);
    this.show(at - ((at - this.view[0]) * span) / before, span);
    this.draw();
  }

  show(start, span) {
    const first = clamp(start, 0, this.length - span);
    this.view = [first, first + span];
  }

  /** Keeps the column in sight. */
  reveal(column) {
    const [start, stop] = this.view;
    if (column + 1 <= start || column >= stop) this.show(column - (stop - start) / 2, stop - start);
  }

  draw() {
    const { detail, column, selected, footage, range } = this.player;
    const [start, stop] = this.view;
    const perColumn = this.ruler.clientWidth / (stop - start);
    if (!perColumn) return;
    const x = (column) => (column - start) * perColumn;
    const band = (context, [from, to], top, height) =>
      context.fillRect(x(from), top, Math.max(x(to) - x(from), 1), height);
    const [ruler, lanes] = [this.ruler, this.lanes].map(clearCanvas);
    const ink = getComputedStyle(this.ruler).color;

    Object.assign(ruler, { fillStyle: ink, globalAlpha: 0.55 });
    const step = tickStep(MIN_TICK_GAP / perColumn);
    for (let tick = Math.ceil(start / step) * step; tick < stop; tick += step) {
      ruler.fillRect(x(tick), 4, 1, 12);
      ruler.fillText(footage.frames[tick], x(tick) + 4, 10);
    }
    ruler.globalAlpha = 0.12;
    band(ruler, this.view, 21, 8);
    ruler.globalAlpha = 1;
    for (const [runs, colour] of [
      [detail.exported, EXPORTED],
      [detail.blocked, UNSURE],
      [detail.damaged, DAMAGED],
    ]) {
      ruler.fillStyle = colour;
      for (const run of runs) band(ruler, run, 21, 8);
    }

    for (const bar of this.bars.filter((bar) => bar.stop > start && bar.start < stop)) {
      const { tube } = bar;
      const top = bar.lane * LANE + 2;
      Object.assign(lanes, {
        fillStyle: tubeColour(tube.id, tube.verdict),
        globalAlpha: tube.verdict === "reject" ? 0.45 : 1,
      });
      tube.runs.slice(1).forEach(([resumes], gap) => band(lanes, [tube.runs[gap][1], resumes], top + 5.5, 1));
      for (const run of tube.runs) band(lanes, run, top, LANE - 4);
      Object.assign(lanes, { fillStyle: "#0b0d12", strokeStyle: ink, lineWidth: 2, globalAlpha: 1 });
      const label = `${tube.id} ${tube.verdict === "keep" ? tube.name : ""}`;
      const left = Math.max(x(bar.start), 0) + 4;
      if (left + lanes.measureText(label).width < x(tube.runs[0][1])) lanes.fillText(label, left, top + 6.5);
      if (selected.has(tube.key)) lanes.strokeRect(x(bar.start), top - 1, x(bar.stop) - x(bar.start), LANE - 2);
    }
    this.countHiddenLanes();
    for (const context of [ruler, lanes]) {
      Object.assign(context, { fillStyle: ink, globalAlpha: 0.25 });
      if (range) band(context, [range[0], range[1] + 1], context === ruler ? 17 : 0, context.canvas.height);
      context.globalAlpha = 1;
      context.fillRect(x(column + 0.5) - 1, context === ruler ? 17 : 0, 2, context.canvas.height);
    }
  }
}

/** The first of 1, 2, 5, 10, 20, ... that is at least `least`. */
function tickStep(least) {
  const decade = 10 ** Math.floor(Math.log10(Math.max(least, 1)));
  return decade * [1, 2, 5, 10].find((factor) => decade * factor >= least);
}
