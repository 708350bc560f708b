// What each kind of box looks like, on frames and on the timeline.

const TUBES = ["#38bdf8", "#f472b6", "#a3e635", "#a78bfa", "#2dd4bf", "#fda4af", "#818cf8", "#e879f9", "#a5f3fc"];

export const UNSURE = "#fbbf24";
export const UNUSED = "#9ca3af";
export const DAMAGED = "#f87171";
export const EXPORTED = "#34c77b";

export const tubeColour = (id, verdict = "keep") =>
  ({ keep: TUBES[(id + TUBES.length - 1) % TUBES.length], doubtful: UNSURE, reject: UNUSED })[verdict];
