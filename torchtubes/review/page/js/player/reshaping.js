// The edits that make up a join, a swap or an interpolation of tubes.

import { edit, VERDICTS } from "../judging.js";
import { newKey } from "../session.js";

const rank = ({ verdict }) => Object.keys(VERDICTS).indexOf(verdict);

/** The others become part of the first tube that has the best verdict, so that a scrap never spoils a kept tube. */
export function joining(tubes) {
  const [first, ...others] = tubes.toSorted((a, b) => rank(a) - rank(b));
  return {
    title: `Join ${others.length > 1 ? "tubes" : "tube"} ${others.map(({ id }) => id).join(", ")} to tube ${first.id}`,
    edits: others.map((other) => edit("join", first, { other: other.key })),
  };
}

export const canSwap = ([one, other], frame) =>
  (one.first < frame && frame <= other.last) || (other.first < frame && frame <= one.last);

/** From `frame` on, each of two tubes goes on with the other's boxes. */
export function swapping(tubes, frame) {
  const edits = [];
  const laterParts = tubes.map((tube) => {
    if (tube.last < frame) return null;
    if (tube.first >= frame) return tube.key;
    edits.push(edit("split", tube, { frame, new: newKey() }));
    return edits.at(-1).new;
  });
  tubes.forEach((tube, place) => {
    const [giver, other] = [tubes[1 - place], laterParts[1 - place]];
    if (tube.first >= frame || !other) return;
    edits.push(edit("join", tube, { other }));
    if (rank(giver) < rank(tube)) edits.push(edit("judge", tube, { verdict: giver.verdict }));
  });
  return { title: `Swap tubes ${tubes[0].id} and ${tubes[1].id}`, edits };
}

/** The columns of the tube's nearest boxes at or outside the ends of a range, if any column lies between them. */
export function anchors({ runs }, [first, last]) {
  const [before, after] = [runs.findLast(([start]) => start <= first), runs.find(([, stop]) => stop > last)];
  const columns = before && after && [Math.min(before[1] - 1, first), Math.max(after[0], last)];
  return columns && columns[1] - columns[0] > 1 ? columns : null;
}

/** Evenly moving boxes between the tube's boxes in two columns. */
export async function interpolation(footage, tube, [before, after]) {
  const boxAt = async (column) => (await footage.boxes(column)).find(({ key }) => key === tube.key).box;
  const [from, to] = await Promise.all([before, after].map(boxAt));
  const frames = footage.frames.slice(before + 1, after);
  const share = (frame) => (frame - footage.frames[before]) / (footage.frames[after] - footage.frames[before]);
  const boxes = frames.map((frame) =>
    from.map((value, side) => Math.round(10 * (value + (to[side] - value) * share(frame))) / 10),
  );
  return edit("place", tube, { frames, boxes });
}
