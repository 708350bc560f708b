// One video: it joins the stage, the timeline and the panel, and holds the frame and the selection that they show.

import { get } from "../api.js";
import { count, fill, h } from "../dom.js";
import { judgingCommands } from "../judging.js";
import { button, command } from "../keys.js";
import { rememberOptions } from "../route.js";
import { correctingCommands, drawShape, moveShape } from "./correcting.js";
import { Footage } from "./footage.js";
import { attachGestures } from "./gestures.js";
import { Panel } from "./panel.js";
import { Playback } from "./playback.js";
import { Stage } from "./stage.js";
import { Timeline } from "./timeline.js";

const FITTED_SIDE = 1600; // of pictures, until the stage is zoomed
const FULL_SIDE = 8192;
const FATES = { exported: "Exported", blocked: "Left out: a box is unsure", damaged: "Damaged" };

export class Player {
  element = h("section.view.player");
  commands = [];
  selected = new Set(); // keys of tubes, or of one region
  tool = null; // what a drag draws: "box" or "region"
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
    this.layOut();
    if (this.options.tube) this.selected.add(this.options.tube);
    await this.show(detail, this.footage.columnOf(Number(this.options.frame ?? 0)));
  }

  layOut() {
    const judging = judgingCommands(() => this.selectedTubes());
    const correcting = correctingCommands(this);
    const play = command(" ", "Play", () => this.togglePlay(), "Play or pause");
    const tools = {
      box: command("B", "Draw box", () => this.setTool("box"), "Draw a box on a missed object, and have it followed"),
      region: command("I", "Ignore region", () => this.setTool("region"), "Draw a region to ignore"),
    };
    const nextUnsure = command("N", "Next unsure", () => this.goToUnsure(), "Go to the next frames that are left out");
    this.commands = [
      ...Object.values(judging),
      ...correcting,
      ...Object.values(tools),
      play,
      nextUnsure,
      ...this.viewingCommands(),
    ];

    const hasTubes = () => this.selectedTubes().length > 0;
    const verdicts = [judging.keep, judging.doubt, judging.reject, judging.name].map((each) => ({
      ...each,
      usable: hasTubes,
    }));
    this.buttons = new Map([...verdicts, ...correcting].map((each) => [button(each), each.usable]));
    this.toolButtons = Object.entries(tools).map(([tool, each]) => button(each, { value: tool }));
    this.playButton = button(play, { className: "play" });
    this.position = h("span.position");
    this.fate = h("span.badge");
    this.problem = h("p.problem");
    const transport = [
      this.playButton,
      this.position,
      this.fate,
      h("div.row.push", {}, button(nextUnsure), this.toolButtons),
    ];
    fill(
      this.element,
      h("div.stage", {}, this.stage.canvas, this.problem),
      h("div.deck", {}, h("div.row", {}, transport), this.timeline.element),
      h(
        "aside.panel",
        {},
        (this.heading = h("div.heading")),
        h("div.actions", {}, [...this.buttons.keys()]),
        this.panel.element,
      ),
    );
  }

  viewingCommands() {
    const step = (frames) => (key) => this.seek(this.playback.wanted + (key.endsWith("Left") ? -frames : frames));
    const toggleBoxes = () => {
      this.stage.bare = !this.stage.bare;
      this.stage.draw();
    };
    return [
      command(["ArrowLeft", "ArrowRight"], "One frame back or on", step(1)),
      command(["Shift+ArrowLeft", "Shift+ArrowRight"], "Ten frames back or on", step(10)),
      command(["Home", "End"], "The start or end of the tube, or the video", (key) => this.goToEnd(key === "End")),
      command(["ArrowUp", "ArrowDown"], "The previous or next tube", (key) =>
        this.stepTube(key === "ArrowUp" ? -1 : 1),
      ),
      command("A", "Select every tube in this frame", () => this.selectAll()),
      command(["+", "-", "0"], "Zoom in, out, or to fit (or scroll)", (key) =>
        this.stage.zoomBy({ "+": 1.5, "-": 1 / 1.5, 0: 0 }[key]),
      ),
      command("H", "Hide or show the boxes", toggleBoxes),
      command("Escape", "Put the tool down, select nothing, or go back", () => this.escape()),
    ];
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
    this.options.frame = this.shownFrame;
    this.column = 0;
    return this.open();
  }

  async show(detail, column) {
    this.detail = detail;
    this.tubes = new Map(detail.tubes.map((tube) => [tube.key, tube]));
    fill(
      this.heading,
      h("h2", { title: detail.name }, detail.name),
      h("p.muted", {}, `${count(detail.images, "image")} to export`),
    );
    this.timeline.arrange(detail.tubes);
    this.panel.draw();
    await this.playback.seek(column);
  }

  close() {
    this.closed = true;
    clearTimeout(this.remembering);
    this.playback?.pause();
  }

  get shownFrame() {
    return this.footage.frames[this.column];
  }

  onframe(shown) {
    Object.assign(this, { shown, column: shown.column });
    this.timeline.reveal(this.column);
    this.draw();
    clearTimeout(this.remembering); // browsers limit how often an address may change
    const remember = () => !this.closed && rememberOptions("video", { video: this.video, frame: this.shownFrame });
    this.remembering = setTimeout(remember, 300);
  }

  draw() {
    const { column, shownFrame: frame, detail, shown } = this;
    const boxes = shown.boxes.map((box) => ({ ...box, tube: this.tubes.get(box.key) }));
    const regions = detail.regions.filter(({ first, last }) => first <= frame && frame <= (last ?? frame));
    const shapes = [...boxes, ...regions.map((region) => ({ ...region, region }))];
    if (this.sighting?.frame === frame) shapes.push({ box: this.sighting.box });
    this.stage.scene = {
      picture: shown.picture,
      shapes: shapes.map((shape) => ({ ...shape, selected: this.selected.has(shape.key) })),
    };
    this.stage.draw();
    this.timeline.draw();
    this.panel.update();

    const fate = Object.keys(FATES).find((fate) =>
      detail[fate].some(([start, stop]) => start <= column && column < stop),
    );
    const seconds = this.footage.timestamps?.[column];
    fill(
      this.position,
      h("b", {}, `Frame ${frame}`),
      seconds !== undefined && h("span.muted", {}, ` ${clockTime(seconds)}`),
    );
    fill(this.fate, FATES[fate] ?? "Not exported").dataset.state = fate ?? "";
    fill(this.problem, shown.error?.message);
    this.playButton.firstChild.data = this.playback.playing ? "Pause" : "Play";
    for (const [element, usable] of this.buttons) element.disabled = !usable();
    for (const element of this.toolButtons) element.ariaPressed = element.value === this.tool;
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

  selectedTubes() {
    return [...this.selected].flatMap((key) => this.tubes.get(key) ?? []);
  }

  selectedRegion() {
    return this.detail.regions.find(({ key }) => this.selected.has(key));
  }

  select(key, adding = false) {
    if (!adding || !this.tubes.has(key) || this.selectedRegion()) this.selected.clear();
    if (key && !this.selected.delete(key)) this.selected.add(key);
    this.draw();
    this.panel.reveal(key);
  }

  selectAll() {
    this.selected = new Set(this.shown.boxes.flatMap(({ key }) => key ?? []));
    this.draw();
  }

  goToTube(tube, adding) {
    this.select(tube.key, adding);
    if (!adding && !this.shown.boxes.some(({ key }) => key === tube.key)) this.seek(tube.runs[0][0]);
  }

  stepTube(direction) {
    const { tubes } = this.detail;
    const place = tubes.indexOf(this.selectedTubes().at(-1));
    if (tubes.length) this.goToTube(tubes[place < 0 ? 0 : (place + direction + tubes.length) % tubes.length]);
  }

  goToEnd(last) {
    const runs = this.selectedTubes().at(-1)?.runs ?? [[0, this.footage.frames.length]];
    this.seek(last ? runs.at(-1)[1] - 1 : runs[0][0]);
  }

  async goToUnsure() {
    const run = this.detail.blocked.find(([start]) => start > this.column) ?? this.detail.blocked[0];
    if (!run) return;
    await this.seek(run[0]);
    this.select(this.shown.boxes.find(({ role }) => role === "unsure")?.key);
  }

  /** Outlines where a tube that is gone once was. */
  showSighting(sighting) {
    const column = this.footage.columnOf(sighting.frame);
    this.sighting = { ...sighting, frame: this.footage.frames[column] };
    this.seek(column);
  }

  setTool(tool) {
    this.tool = tool === this.tool ? null : tool;
    this.stage.canvas.style.cursor = this.tool ? "crosshair" : "default";
    this.draw();
  }

  escape() {
    if (this.tool) this.setTool(null);
    else if (this.selected.size) this.select();
    else if (history.length > 1) history.back();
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

function clockTime(seconds) {
  const hundredths = Math.round(seconds * 100);
  return `${Math.floor(hundredths / 6000)}:${((hundredths % 6000) / 100).toFixed(2).padStart(5, "0")}`;
}
