// The player's buttons, and the words that say where it stands.

import { count, fill, h } from "../dom.js";
import { judgingCommands } from "../judging.js";
import { button, command } from "../keys.js";
import { correctingCommands } from "./correcting.js";
import { FaultCard, faultCommands } from "./faults.js";
import { viewingCommands } from "./viewing.js";

const FATES = {
  painted: "Exported, with unsure boxes painted out",
  exported: "Exported",
  blocked: "Left out: too unsure",
  damaged: "Damaged",
};

export class Controls {
  heading = h("div.heading");
  problem = h("p.problem");
  note = h("p.note", { role: "status" });
  #position = h("span.position");
  #fate = h("span.badge");

  constructor(player) {
    this.player = player;
    const judging = judgingCommands(() => {
      const keys = new Set(player.selected);
      return keys.size && !player.selectedRegion() ? () => player.selectedTubes(keys) : null;
    });
    const faults = faultCommands(player);
    this.faultCard = new FaultCard(player, faults);
    const [correcting, viewing] = [correctingCommands(player), viewingCommands(player)];
    const tools = {
      box: command("B", "Draw box", () => player.setTool("box"), "Click or drag round a missed object, and have it followed"),
      region: command("I", "Ignore region", () => player.setTool("region"), "Click or drag round a region to ignore"),
    };
    this.commands = [judging, correcting, tools, player.proposal.commands, faults, viewing].flatMap(Object.values);

    const usable = () => player.selectedTubes().length > 0;
    const verdicts = [judging.keep, judging.doubt, judging.reject, judging.name].map((each) => ({ ...each, usable }));
    this.buttons = new Map([...verdicts, ...correcting].map((each) => [button(each), each.usable]));
    this.toolButtons = Object.entries(tools).map(([tool, each]) => button(each, { value: tool }));
    this.playButton = button(viewing.play, { className: "play" });
    this.markButton = button(viewing.mark);
    this.actions = h("div.actions", {}, [...this.buttons.keys()], this.markButton);
    const onwards = [faults.next, viewing.nextUnsure].map((each) => button(each, { className: "repeats" }));
    this.buttons.set(onwards[0], () => player.detail.faults.length > 0);
    this.buttons.set(onwards[1], () => player.detail.unsure.length > 0);
    const toolRow = h("div.row.push", {}, onwards, this.toolButtons);
    this.transport = h("div.row", {}, this.playButton, this.#position, this.#fate, toolRow);
  }

  draw() {
    const { column, shownFrame, shown, detail, footage, playback, tool, range, note } = this.player;
    const covers = ([start, stop]) => start <= column && column < stop;
    const fate = Object.keys(FATES).find((fate) => detail[fate].some(covers));
    const time = footage.timestamps && h("span.muted", {}, ` ${clockTime(footage.timestamps[column])}`);
    fill(this.heading, h("h2", {}, detail.name), h("p.muted", {}, `${count(detail.images, "image")} to export`));
    fill(this.#position, h("b", {}, `Frame ${shownFrame}`), time);
    fill(this.#fate, FATES[fate] ?? "Not exported").dataset.state = fate ?? "";
    fill(this.problem, shown.error?.message);
    const marked = range && `Range: frames ${range.map((end) => footage.frames[end]).join(" to ")}`;
    fill(this.note, !tool && (marked || (note?.column === column && note.text))); // a tool has its own words there
    this.faultCard.draw();
    this.markButton.ariaPressed = Boolean(range);
    this.playButton.firstChild.data = playback.playing ? "Pause" : "Play";
    for (const [element, usable] of this.buttons) element.disabled = !usable();
    for (const element of this.toolButtons) element.ariaPressed = element.value === tool;
  }
}

function clockTime(seconds) {
  const hundredths = Math.round(seconds * 100);
  return `${Math.floor(hundredths / 6000)}:${((hundredths % 6000) / 100).toFixed(2).padStart(5, "0")}`;
}
