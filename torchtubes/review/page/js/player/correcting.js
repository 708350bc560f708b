// The commands that change boxes, each turned into edits.

import { describe, edit } from "../judging.js";
import { command } from "../keys.js";
import { commit, commitSlowly, newKey } from "../session.js";

const has = (tube, column) => tube.runs.some(([start, stop]) => start <= column && column < stop);

/** Each command has `usable()`, which says whether it would do anything to the selection in this frame. */
export function correctingCommands(player) {
  const frame = (column = player.column) => player.footage.frames[column];
  const onTubes = (keys, label, hint, applies, run) => {
    const tubes = () => player.selectedTubes().filter(applies);
    return { ...command(keys, label, () => tubes().length && run(tubes()), hint), usable: () => tubes().length > 0 };
  };
  const erase = (title, span) => (tubes) =>
    commit(
      `${title} ${describe(tubes)}`,
      tubes.map((tube) => edit("erase", tube, span(tube))),
    );
  const startsEarlier = (tube) => tube.first < frame() && frame() <= tube.last;
  const endsLater = (tube) => tube.first <= frame() && frame() < tube.last;
  const inGap = (tube) => startsEarlier(tube) && !has(tube, player.column);
  const alone = (tube) => player.selected.size === 1 && has(tube, player.column);

  const split = (tubes) =>
    commit(
      `Split ${describe(tubes)}`,
      tubes.map((tube) => edit("split", tube, { frame: frame(), new: newKey() })),
    );
  const join = ([first, ...others]) => {
    commit(
      `Join ${describe([first, ...others])}`,
      others.map((other) => edit("join", first, { other: other.key })),
    );
    player.select(first.key);
  };
  const fillGap = async (tubes) =>
    commit(`Fill a gap in ${describe(tubes)}`, await Promise.all(tubes.map((tube) => bridge(player, tube))));

  const removeBox = onTubes(
    ["Delete", "Backspace"],
    "Remove",
    "Remove this one box, or the region",
    (tube) => has(tube, player.column),
    erase("Remove a box of", () => ({ first: frame(), last: frame() })),
  );
  const trimStart = onTubes(
    "[",
    "Start here",
    "Drop the boxes before this frame, or start the region here",
    startsEarlier,
    erase("Trim", (tube) => ({ first: tube.first, last: frame() - 1 })),
  );
  const trimEnd = onTubes(
    "]",
    "End here",
    "Drop the boxes after this frame, or end the region here",
    endsLater,
    erase("Trim", (tube) => ({ first: frame() + 1, last: tube.last })),
  );
  const orOnRegion = (tubeCommand, title, change) => ({
    ...tubeCommand,
    usable: () => Boolean(player.selectedRegion()) || tubeCommand.usable(),
    run: () =>
      player.selectedRegion() ? setRegion(player, title, change(player.selectedRegion())) : tubeCommand.run(),
  });
  // A key pressed right after an arrow means the frame that the arrow leads to.
  const onceSettled = (each) => ({ ...each, run: () => Promise.resolve(player.playback.settle()).then(each.run) });

  return [
    orOnRegion(trimStart, "Start a region", (region) => ({
      ...region,
      first: frame(),
      last: region.last < frame() ? null : region.last,
    })),
    orOnRegion(trimEnd, "End a region", (region) => ({
      ...region,
      first: region.first > frame() ? 0 : region.first,
      last: frame(),
    })),
    onTubes("S", "Split", "Split: a new tube starts in this frame", startsEarlier, split),
    onTubes(
      "J",
      "Join",
      "Join the selected tubes (Shift+click selects more)",
      () => player.selectedTubes().length > 1,
      join,
    ),
    onTubes("G", "Fill gap", "Fill the gap around this frame with evenly moving boxes", inGap, fillGap),
    onTubes(
      "F",
      "Follow",
      "Follow this box into the nearby frames where its tube has none",
      (tube) => alone(tube) && !isPhotograph(player),
      ([tube]) => follow(tube, frame()),
    ),
    orOnRegion(removeBox, "Remove a region", (region) => ({ ...region, box: null })),
  ].map(onceSettled);
}

async function bridge({ footage, column }, tube) {
  const before = tube.runs.findLast(([, stop]) => stop <= column)[1] - 1;
  const after = tube.runs.find(([start]) => start > column)[0];
  const boxAt = async (column) => (await footage.boxes(column)).find(({ key }) => key === tube.key).box;
  const [from, to] = await Promise.all([before, after].map(boxAt));
  const frames = footage.frames.slice(before + 1, after);
  const share = (frame) => (frame - footage.frames[before]) / (footage.frames[after] - footage.frames[before]);
  const boxes = frames.map((frame) =>
    from.map((value, side) => Math.round(10 * (value + (to[side] - value) * share(frame))) / 10),
  );
  return edit("place", tube, { frames, boxes });
}

const isPhotograph = ({ footage }) => footage.frames.length === 1;

const follow = (tube, frame) =>
  commitSlowly("follow", { title: `Follow tube ${tube.id}`, video: tube.video, key: tube.key, frame });

function setRegion({ video }, title, { key, box, first, last }) {
  return commit(title, [edit("ignore", { video, key }, { box, first, last })]);
}

export function moveShape(player, { tube, region }, box) {
  if (region) return setRegion(player, "Move a region", { ...region, box });
  return commit(`Move a box of tube ${tube.id}`, [edit("place", tube, { frames: [player.shownFrame], boxes: [box] })]);
}

export async function drawShape(player, tool, box) {
  const [key, frame] = [newKey(), player.shownFrame];
  const saved = await (tool === "region"
    ? setRegion(player, "Ignore a region", { key, box, first: 0, last: null })
    : commit("Draw a box", [
        edit("draw", { video: player.video, key }, { frames: [frame], boxes: [box], name: commonName(player) }),
      ]));
  if (!saved) return;
  player.select(key);
  const [tube] = player.selectedTubes();
  if (tube && !isPhotograph(player)) follow(tube, frame);
}

/** If all of a video's kept tubes were given one class, a new one starts with it. */
function commonName({ detail }) {
  const kept = detail.tubes.filter(({ verdict }) => verdict === "keep");
  return kept.length && kept.every(({ name, named }) => named && name === kept[0].name) ? kept[0].name : null;
}
