// Verdicts and class names, for whichever tubes a view has selected.

import { count, h } from "./dom.js";
import { command, keyCap } from "./keys.js";
import { commit, session } from "./session.js";

export const VERDICTS = { keep: "Kept", doubtful: "Doubtful", reject: "Rejected" };

export const describe = (tubes) => (tubes.length === 1 ? `tube ${tubes[0].id}` : count(tubes.length, "tube"));
export const edit = (op, tube, fields) => ({ op, video: tube.video, target: tube.key, ...fields });

/** `selected` gives the tubes to act on. `after` runs as soon as a decision is on its way. */
export function judgingCommands(selected, after = () => {}) {
  const decide = (tubes, title, op, fields) => {
    if (!tubes.length) return;
    commit(
      title,
      tubes.map((tube) => edit(op, tube, fields)),
    );
    after();
  };
  const judge = (verb, verdict) => () => decide(selected(), `${verb} ${describe(selected())}`, "judge", { verdict });
  const name = (tubes, name) => decide(tubes, `Name ${describe(tubes)} ${name ?? "by default"}`, "name", { name });
  const ask = async () => {
    const tubes = selected();
    const answer = tubes.length ? await askForClass(tubes) : undefined;
    if (answer !== undefined) name(tubes, answer || null);
  };
  const pick = (digit) => session.status.classes[digit - 1] && name(selected(), session.status.classes[digit - 1]);
  return {
    keep: command("K", "Keep", judge("Keep", "keep"), "Keep: its boxes are labels"),
    doubt: command("D", "Doubtful", judge("Doubt", "doubtful"), "Doubtful: a real object with a bad box"),
    reject: command("X", "Reject", judge("Reject", "reject"), "Reject: it is background"),
    name: command("C", "Class", ask, "Name the class"),
    pick: command([..."123456789"], "", pick, "Give one of the classes named so far"),
    reset: command("U", "", judge("Reset", null), "Take the verdict back"),
  };
}

export function verdictBadge({ verdict, reviewed }) {
  const title = reviewed ? "Your decision" : "From its score";
  return h("span.badge", { title, dataset: { verdict, reviewed } }, reviewed ? "✓ " : "", VERDICTS[verdict]);
}

/** Resolves to the name, to "" for the default class, or to undefined if the question is cancelled. */
function askForClass(tubes) {
  return new Promise((resolve) => {
    const input = h("input", {
      ariaLabel: "Class",
      placeholder: "Such as person. Empty for the default",
      maxLength: 200,
    });
    const finish = (answer) => {
      resolve(answer);
      dialog.remove();
    };
    const known = session.status.classes.map((name, place) =>
      h("button", { type: "button", onclick: () => finish(name) }, name, place < 9 && keyCap(`${place + 1}`)),
    );
    const onsubmit = (event) => {
      event.preventDefault();
      finish(input.value.trim());
    };
    const form = h("form", { onsubmit }, h("h2", {}, `Class of ${describe(tubes)}`), input, h("div.row", {}, known));
    const dialog = h("dialog.naming", { onclose: () => finish() }, form);
    document.body.append(dialog);
    dialog.showModal();
  });
}
