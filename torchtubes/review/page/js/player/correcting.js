// The commands that change boxes and regions.

import { describe, edit } from "../judging.js";
import { command } from "../keys.js";
import { commit, commitPlanned, newKey } from "../session.js";
import { anchors, canSwap, interpolation, joining, swapping } from "./reshaping.js";

const runAt = ({ runs }, column) => runs.find(([start, stop]) => start <= column && column < stop);
const isPhotograph = ({ footage }) => footage.frames.length === 1;

/**
 * What a command means by "here": the selection, frame and range of this moment. Right after an arrow, that is the
 * frame that the arrow leads to. `tubes()` looks them up later, as earlier edits leave them.
 */
function here(player) {
  const [keys, column] = [new Set(player.selected), player.playback.wanted];
  return {
    tubes: () => player.selectedTubes(keys),
    region: () => player.selectedRegion(keys),
    column,
    frame: player.footage.frames[column],
    range: player.range ?? [column, column],
  };
}

/** Each command has `usable()`, which says whether it would do anything here. */
export function correctingCommands(player) {
  const { footage } = player;
  /** `plan` gets the selected tubes that it `applies` to. `change` gives a title and a change for a region. */
  const correction = (keys, label, hint, { applies, plan, change, usesRange }) => {
    const fitting = (at) => at.tubes().filter((tube) => applies(tube, at));
    const usable = (at = here(player)) => (at.region() ? Boolean(change) : fitting(at).length > 0);
    const run = () => {
      player.pause();
      const at = here(player);
      if (usesRange && player.range && at.tubes().length) player.toggleMark();
      return commitPlanned(
        () => usable(at) && (at.region() ? onRegion(player, at.region(), ...change(at)) : plan(fitting(at), at)),
      );
    };
    return { ...command(keys, label, run, hint), usable };
  };
  const forEach = (verb, op, fields) => (tubes, at) => ({
    title: `${verb} ${describe(tubes)}`,
    edits: tubes.map((tube) => edit(op, tube, fields(tube, at))),
  });
  const startsEarlier = (tube, { frame }) => tube.first < frame && frame <= tube.last;
  const framesOf = ({ range }) => ({ first: footage.frames[range[0]], last: footage.frames[range[1]] });

  const following = (keys, label, hint, backwards) => {
    const { run, ...rest } = correction(keys, label, hint, {
      applies: (tube, at) => at.tubes().length === 1 && runAt(tube, at.column) && !isPhotograph(player),
      plan: ([tube], { column }) => {
        const [start, stop] = runAt(tube, column);
        const from = { video: tube.video, key: tube.key, frame: footage.frames[backwards ? start : stop - 1] };
        return { endpoint: "follow", title: `Follow tube ${tube.id}${backwards ? " back" : ""}`, ...from, backwards };
      },
    });
    return { ...rest, run: () => showWhereItStops(player, run(), backwards) };
  };

  return [
    correction("[", "Start here", "Drop the boxes before this frame, or start the region here", {
      applies: startsEarlier,
      plan: forEach("Trim", "erase", (tube, { frame }) => ({ first: tube.first, last: frame - 1 })),
      change: ({ frame }) => ["Start a region", { first: frame }],
    }),
    correction("]", "End here", "Drop the boxes after this frame, or end the region here", {
      applies: (tube, { frame }) => tube.first <= frame && frame < tube.last,
      plan: forEach("Trim", "erase", (tube, { frame }) => ({ first: frame + 1, last: tube.last })),
      change: ({ frame }) => ["End a region", { last: frame }],
    }),
    following("Shift+F", "Follow back", "Follow the tube back from its start", true),
    following("F", "Follow", "Follow the tube on from its end", false),
    correction("S", "Split", "Split: a new tube starts in this frame", {
      applies: startsEarlier,
      plan: forEach("Split", "split", (_, { frame }) => ({ frame, new: newKey() })),
    }),
    correction("J", "Join", "Join the selected tubes (Shift+click selects more)", {
      applies: (_, at) => at.tubes().length > 1,
      plan: joining,
    }),
    correction("W", "Swap", "Swap two selected tubes from this frame on", {
      applies: (_, at) => at.tubes().length === 2 && canSwap(at.tubes(), at.frame),
      plan: (tubes, { frame }) => swapping(tubes, frame),
    }),
    correction("G", "Interpolate", "Put evenly moving boxes in this gap, or between the ends of the range", {
      applies: (tube, { range }) => anchors(tube, range),
      plan: async (tubes, { range }) => ({
        title: `Interpolate ${describe(tubes)}`,
        edits: await Promise.all(tubes.map((tube) => interpolation(footage, tube, anchors(tube, range)))),
      }),
      usesRange: true,
    }),
    correction(["Delete", "Backspace"], "Remove", "Remove this box, those in the range, or the region", {
      applies: ({ runs }, { range }) => runs.some(([start, stop]) => start <= range[1] && range[0] < stop),
      plan: forEach("Remove from", "erase", (_, at) => framesOf(at)),
      change: () => ["Remove a region", { box: null }],
      usesRange: true,
    }),
  ];
}

/** Goes to the last box that `following` gave, and says why it is the last, unless the person has gone elsewhere. */
async function showWhereItStops(player, following, backwards) {
  const at = here(player);
  const outcome = await following;
  const run = at.tubes()[0] && runAt(at.tubes()[0], at.column);
  if (!outcome || !run || player.closed || player.playback.wanted !== at.column || isPhotograph(player)) return;
  player.note = { text: outcome.note, column: backwards ? run[0] : run[1] - 1 };
  await player.seek(player.note.column);
}

/** Only what changes is sent: the server has the rest, as another window may have left it. */
const onRegion = ({ video }, { key }, title, change) => ({ title, edits: [edit("ignore", { video, key }, change)] });

export function moveShape(player, { tube, region }, box) {
  if (region) return commitPlanned(() => onRegion(player, region, "Move a region", { box }));
  return commit(`Move a box of tube ${tube.id}`, [edit("place", tube, { frames: [player.shownFrame], boxes: [box] })]);
}

export function drawShape(player, tool, box) {
  const [key, frame] = [newKey(), player.shownFrame];
  player.select(key); // at once, so that keys pressed while it is followed mean the new tube
  if (tool === "region") return commitPlanned(() => onRegion(player, { key }, "Ignore a region", { box }));
  const drawn = { endpoint: "draw", title: "Draw a box", video: player.video, key, frame, box };
  const drawing = commitPlanned(() => ({ ...drawn, name: commonName(player) }));
  return showWhereItStops(player, drawing, false);
}

/** If all of a video's kept tubes were given one class, a new one starts with it. */
function commonName({ detail }) {
  const kept = detail.tubes.filter(({ verdict }) => verdict === "keep");
  return kept.length && kept.every(({ name, named }) => named && name === kept[0].name) ? kept[0].name : null;
}
