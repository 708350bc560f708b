// The likely identity faults of a video: going through them, and settling each with one key.

import { fill, h } from "../dom.js";
import { edit } from "../judging.js";
import { button, command } from "../keys.js";
import { commitPlanned } from "../session.js";
import { drawCrop } from "../views/card.js";
import { joining, swapping } from "./reshaping.js";

export function faultCommands(player) {
  const find = (key) => player.detail.faults.find((fault) => fault.key === key);

  function goToNext() {
    const { faults } = player.detail;
    const place = faults.indexOf(find(player.fault));
    const next = place < 0 ? faults.find(({ column }) => column >= player.playback.wanted) : faults[place + 1];
    if (faults.length) player.goToFault(next ?? faults[0]);
  }

  /** `plan` gets the open fault's tubes and frame, and the edit that takes it off the list. */
  const settle = (plan) => async () => {
    const key = player.fault;
    const outcome = await commitPlanned(() => {
      const fault = find(key); // gone, if the key was pressed twice
      if (!fault) return null;
      const frame = player.footage.frames[fault.column];
      const dismissal = edit("dismiss", { video: player.video, key }, { frame });
      return plan(fault, player.selectedTubes(fault.tubes), frame, dismissal);
    });
    if (outcome && player.fault === key && !player.closed) goToNext();
  };
  const mend = ({ kind }, tubes, frame, dismissal) => {
    const { title, edits } = kind === "join" ? joining(tubes) : swapping(tubes, frame);
    return { title, edits: [...edits, dismissal] }; // swapped tubes still cross
  };
  const leave = (_, [one, other], __, dismissal) => ({
    title: `Leave tubes ${one.id} and ${other.id}`,
    edits: [dismissal],
  });

  return {
    next: command("L", "Next fault", goToNext, "Go to the next likely identity fault"),
    mend: command("Y", "Yes", settle(mend), "Yes: join or swap the fault's tubes"),
    leave: command("O", "No, leave them", settle(leave), "No: leave the fault's tubes as they are"),
  };
}

function question(player, { kind, tubes }) {
  const [one, other] = player.selectedTubes(tubes).map(({ id }) => id);
  return kind === "join" ? `Does ${one} go on as ${other}?` : `Did ${one} and ${other} swap?`;
}

export const faultRow = (player, fault) =>
  h(
    "button.item.question",
    { onclick: () => player.goToFault(fault) },
    h("span", {}, question(player, fault)),
    h("span.muted", {}, `frame ${player.footage.frames[fault.column]}`),
  );

/** The fault that is being looked at. Each row of pictures is a tube as it would be after a yes. */
export class FaultCard {
  element = h("aside.fault");
  #shows;

  constructor(player, commands) {
    Object.assign(this, { player, commands });
  }

  draw() {
    const { player, commands } = this;
    const { video, width, height, faults } = player.detail;
    const fault = faults.find(({ key }) => key === player.fault);
    if (JSON.stringify(fault) === this.#shows) return; // its pictures stay
    this.#shows = JSON.stringify(fault);
    if (!fault) return fill(this.element);
    const crop = (sighting) =>
      h("div.muted", {}, drawCrop({ video, width, height, sightings: [sighting] }, "#fff"), `frame ${sighting.frame}`);
    fill(
      this.element,
      h("p", {}, h("b", {}, question(player, fault)), " Yes, if each row shows one object."),
      h("div.row", {}, button(commands.mend), button(commands.leave)),
      fault.evidence.map((sightings) => h("div.crops", {}, sightings.map(crop))),
    );
  }
}
