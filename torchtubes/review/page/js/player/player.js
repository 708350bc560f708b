// One video: it joins the stage, the timeline and the panel, and holds the frame and the selection that they show.

import { get } from "../api.js";
import { fill, h } from "../dom.js";
import { rememberOptions } from "../route.js";
import { Controls } from "./controls.js";
import { drawShape, moveShape } from "./correcting.js";
import { Footage } from "./footage.js";
import { attachGestures } from "./gestures.js";
import { Panel } from "./panel.js";
import { Playback } from "./playback.js";
import { Proposal } from "./proposal.js";
import { Stage } from "./stage.js";
import { Timeline } from "./timeline.js";

const FITTED_SIDE = 1600; // of pictures, until the stage is zoomed
const FULL_SIDE = 8192;

export class Player {
  element = h("section.view.player");
  commands = [];
  selected = new Set(); // keys of tubes, or of one region
  tool = null; // what a drag or a click draws: "box" or "region"
  proposal = new Proposal(this);
  mark = null; // the column in which a range starts. The frame on show ends it
  fault = null; // the key of the likely identity fault that is being looked at
  note = null; // a text, and the column that it is shown in
  column = 0; // of the frame on show
  shown = { boxes: [] };

  constructor(options) {
    this.options = options;
    this.video = options.video;
  }

  async open() {
    const { video } = this;
    const [detail, clock] = await Promise.all([get("video", { video }), get("clock", { video })]);
    if (!clock.frames.length)
      return fill(this.element, h("p.end.muted", {}, `No frame of ${detail.name} was processed.`));
    this.detail = detail;
    this.footage = new Footage(video, clock);
    this.stage = Object.assign(new Stage(detail), { onzoom: () => this.playback.seek(this.playback.wanted) });
    this.timeline = new Timeline(this);
    this.panel = new Panel(this);
    const side = () =>
      this.stage.zoom > 1 && Math.max(detail.width, detail.height) > FITTED_SIDE ? FULL_SIDE : FITTED_SIDE;
    this.playback = new Playback(this.footage, side, (shown) => this.onframe(shown));
    attachGestures(this.stage, this);
    const controls = (this.controls = new Controls(this));
    this.commands = controls.commands;
    fill(
      this.element,
      h("div.stage", {}, this.stage.canvas, controls.problem, controls.note, this.proposal.element),
      controls.faultCard.element,
      h("div.deck", {}, controls.transport, this.timeline.element),
      h("aside.panel", {}, controls.heading, controls.actions, this.panel.element, this.panel.history),
    );
    if (this.options.tube) this.selected.add(this.options.tube);
    await this.show(detail, this.footage.columnOf(Number(this.options.frame ?? 0)));
  }

  async refresh() {
    if (!this.detail) return;
    const detail = await get("video", { video: this.video });
    if (detail.version !== this.detail.version) return this.reopen(); // extracted again, perhaps in other frames
    this.footage.forgetBoxes();
    await this.show(detail, this.playback.wanted);
  }

  reopen() {
    this.pause();
    this.proposal.drop();
    this.options.frame = this.shownFrame;
    Object.assign(this, { column: 0, mark: null, note: null });
    return this.open();
  }

  async show(detail, column) {
    this.detail = detail;
    this.tubes = new Map(detail.tubes.map((tube) => [tube.key, tube]));
    this.timeline.arrange(detail.tubes);
    this.panel.draw();
    await this.playback.seek(column);
  }

  close() {
    this.closed = true;
    this.proposal.drop();
    clearTimeout(this.remembering);
    this.playback?.pause();
  }

  get shownFrame() {
    return this.footage.frames[this.column];
  }

  /** The first and last column of the marked range, or null. */
  get range() {
    return this.mark === null ? null : [this.mark, this.playback.wanted].sort((a, b) => a - b);
  }

  toggleMark() {
    this.mark = this.mark === null ? this.playback.wanted : null;
    this.draw();
  }

  onframe(shown) {
    if (shown.column !== this.column) this.proposal.drop();
    Object.assign(this, { shown, column: shown.column });
    this.timeline.reveal(this.column);
    this.draw();
    clearTimeout(this.remembering); // browsers limit how often an address may change
    const remember = () => !this.closed && rememberOptions("video", { video: this.video, frame: this.shownFrame });
    this.remembering = setTimeout(remember, 300);
  }

  draw() {
    const { shownFrame: frame, detail, shown } = this;
    const boxes = shown.boxes.map((box) => ({ ...box, tube: this.tubes.get(box.key) }));
    const regions = detail.regions.filter(({ first, last }) => first <= frame && frame <= (last ?? frame));
    const shapes = [...boxes, ...regions.map((region) => ({ ...region, region }))];
    if (this.sighting?.frame === frame) shapes.push({ box: this.sighting.box });
    this.stage.scene = {
      picture: shown.picture,
      proposed: this.proposal.box,
      shapes: shapes.map((shape) => ({ ...shape, selected: this.selected.has(shape.key) })),
    };
    this.stage.draw();
    this.timeline.draw();
    this.panel.update();
    this.controls.draw();
    this.proposal.draw();
  }

  seek(column) {
    this.pause();
    return this.playback.seek(column);
  }

  pause() {
    this.playback.pause();
  }

  async togglePlay() {
    await (this.playback.playing ? this.pause() : this.playback.play());
    this.draw();
  }

  selectedTubes(keys = this.selected) {
    return [...keys].flatMap((key) => this.tubes.get(key) ?? []);
  }

  selectedRegion(keys = this.selected) {
    return this.detail.regions.find(({ key }) => keys.has(key));
  }

  select(key, adding = false) {
    if (!adding || !this.tubes.has(key) || this.selectedRegion()) this.selected.clear();
    if (key && !this.selected.delete(key)) this.selected.add(key);
    this.fault = null;
    this.draw();
    this.panel.reveal(key);
    this.timeline.revealTube(key);
  }

  /** Selects the fault's two tubes, in its frame. */
  goToFault({ key, tubes, column }) {
    Object.assign(this, { fault: key, selected: new Set(tubes) });
    this.draw();
    this.panel.reveal(key);
    this.timeline.revealTube(tubes[0]);
    return this.seek(column);
  }

  goToTube(tube, adding) {
    this.select(tube.key, adding);
    if (!adding && !this.shown.boxes.some(({ key }) => key === tube.key)) this.seek(tube.runs[0][0]);
  }

  /** Outlines where a tube that is gone once was. */
  showSighting(sighting) {
    const column = this.footage.columnOf(sighting.frame);
    this.sighting = { ...sighting, frame: this.footage.frames[column] };
    this.seek(column);
  }

  setTool(tool) {
    this.proposal.drop();
    this.tool = tool === this.tool ? null : tool;
    this.stage.canvas.style.cursor = this.tool ? "crosshair" : "default";
    this.draw();
  }

  onpoint([x, y]) {
    if (x < 0 || y < 0 || x >= this.detail.width || y >= this.detail.height) return;
    this.proposal.ask({ video: this.video, frame: this.shownFrame, x, y });
    this.select(); // or a key meant for the new box would act on an old one
  }

  ondrawn(box) {
    const { tool } = this;
    this.setTool(null);
    return drawShape(this, tool, box);
  }

  onmoved(shape, box) {
    return moveShape(this, shape, box);
  }
}
