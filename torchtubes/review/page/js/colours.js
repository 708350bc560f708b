// What each kind of box looks like, on frames and on the timeline.

const TUBES = ["#4ade80", "#38bdf8", "#f472b6", "#a78bfa", "#2dd4bf", "#a3e635", "#818cf8", "#e879f9", "#67e8f9", "#fda4af"];

export const UNSURE = "#fbbf24";
export const UNUSED = "#9ca3af";
export const DAMAGED = "#f87171";
export const EXPORTED = "#34c77b";

export const tubeColour = (id, verdict = "keep") =>
  ({ keep: TUBES[(id + TUBES.length - 1) % TUBES.length], doubtful: UNSURE, reject: UNUSED })[verdict];
