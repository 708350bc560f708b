// The commands that move about a video and select in it. None of them makes an edit.

import { command } from "../keys.js";

const ZOOM_FACTORS = { "+": 1.5, "-": 1 / 1.5, 0: 0 };

export function viewingCommands(player) {
  const step = (frames) => (key) => player.seek(player.playback.wanted + (key.endsWith("Left") ? -frames : frames));

  function stepTube(key) {
    const { tubes } = player.detail;
    const place = tubes.indexOf(player.selectedTubes().at(-1));
    const next = place < 0 ? 0 : (place + (key === "ArrowUp" ? -1 : 1)) % tubes.length;
    if (tubes.length) player.goToTube(tubes.at(next));
  }

  function goToEnd(key) {
    const runs = player.selectedTubes().at(-1)?.runs ?? [[0, player.footage.frames.length]];
    player.seek(key === "End" ? runs.at(-1)[1] - 1 : runs[0][0]);
  }

  let visited = null; // of the unsure runs, several of which may start in one frame

  function goToUnsure() {
    const { unsure } = player.detail;
    const here = player.playback.wanted;
    const row = visited?.column === here ? visited.row : -1;
    visited = unsure.find((run) => run.column > here || (run.column === here && run.row > row)) ?? unsure[0];
    if (!visited) return;
    player.select(visited.key);
    player.seek(visited.column);
  }

  function selectAll() {
    player.selected = new Set(player.shown.boxes.flatMap(({ key }) => key ?? []));
    player.draw();
  }

  function toggleBoxes() {
    player.stage.bare = !player.stage.bare;
    player.stage.draw();
  }

  function escape() {
    if (player.tool) player.setTool(null);
    else if (player.range) player.toggleMark();
    else if (player.selected.size) player.select();
    else history.back();
  }

  const zoom = (key) => player.stage.zoomBy(ZOOM_FACTORS[key]);
  return {
    play: command(" ", "Play", () => player.togglePlay(), "Play or pause"),
    nextUnsure: command("N", "Next unsure", goToUnsure, "Go to the next unsure box, and select it"),
    mark: command("M", "Mark range", () => player.toggleMark(), "Start a range here, for Delete or G"),
    step: command(["ArrowLeft", "ArrowRight"], "One frame back or on", step(1)),
    leap: command(["Shift+ArrowLeft", "Shift+ArrowRight"], "Ten frames back or on", step(10)),
    end: command(["Home", "End"], "The start or end of the tube, or the video", goToEnd),
    tube: command(["ArrowUp", "ArrowDown"], "The previous or next tube", stepTube),
    all: command("A", "Select every tube in this frame", selectAll),
    zoom: command(["+", "-", "0"], "Zoom in, out, or to fit (or scroll)", zoom),
    hide: command("H", "Hide or show the boxes", toggleBoxes),
    escape: command("Escape", "Put the tool or the range down, select nothing, or go back", escape),
  };
}
