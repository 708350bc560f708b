// Verdicts and class names, for whichever tubes a view has selected.

import { count, fill, h } from "./dom.js";
import { command, keyCap } from "./keys.js";
import { commitPlanned, session } from "./session.js";

export const VERDICTS = { keep: "Kept", doubtful: "Doubtful", reject: "Rejected" };

export const describe = (tubes) => (tubes.length === 1 ? `tube ${tubes[0].id}` : count(tubes.length, "tube"));
export const edit = (op, tube, fields) => ({ op, video: tube.video, target: tube.key, ...fields });

/** The class that a key from 1 to 9 gives, if any. */
export const classOfKey = (key) => (/^[1-9]$/.test(key) ? session.status.classes[key - 1] : undefined);

/** A lone digit stands for the class of that key. It counts only once it is entered, as "4x4" also starts with one. */
export function typedClass(text) {
  const name = text.trim();
  return session.status.classes.includes(name) ? name : (classOfKey(name) ?? name);
}

/**
 * `selection()` notes what is selected now. It gives null for nothing, or else a function that resolves to those tubes,
 * which may still be on their way. `after` runs as soon as a decision is made.
 */
export function judgingCommands(selection, after = () => {}) {
  const decide = (selected, title, op, fields) => {
    if (!selected) return;
    commitPlanned(async () => {
      const tubes = await selected();
      return { title: title(describe(tubes)), edits: tubes.map((tube) => edit(op, tube, fields)) };
    });
    after();
  };
  const judge = (verb, verdict) => () => decide(selection(), (tubes) => `${verb} ${tubes}`, "judge", { verdict });
  const name = (selected, name) =>
    decide(selected, (tubes) => `Name ${tubes} ${name ?? "by default"}`, "name", { name });
  const ask = () => {
    const selected = selection();
    if (selected) askForClass(selected, (answer) => name(selected, answer || null));
  };
  const pick = (key) => classOfKey(key) && name(selection(), classOfKey(key));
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

/** `onanswer` gets the name, or "" for the default class. It opens at once, or the name's letters would be commands. */
function askForClass(selected, onanswer) {
  const { classes } = session.status;
  const placeholder = `${classes.length ? "A name, or a number below" : "Such as person"}. Empty for the default`;
  const input = h("input", { ariaLabel: "Class", placeholder, maxLength: 200 });
  const finish = (answer) => {
    dialog.remove();
    onanswer(answer);
  };
  const known = classes.map((name, place) =>
    h("button", { type: "button", onclick: () => finish(name) }, name, place < 9 && keyCap(`${place + 1}`)),
  );
  input.oninput = () => known.forEach((each, place) => (each.ariaPressed = classes[place] === typedClass(input.value)));
  const onsubmit = (event) => {
    event.preventDefault();
    finish(typedClass(input.value));
  };
  const title = h("h2", {}, "Class");
  Promise.resolve(selected()).then((tubes) => tubes.length && fill(title, `Class of ${describe(tubes)}`));
  const hint = h("p.muted", {}, keyCap("Enter"), " saves, ", keyCap("Escape"), " cancels");
  const form = h("form", { onsubmit }, title, input, h("div.row", {}, known), hint);
  const dialog = h("dialog.naming", { onclose: () => dialog.remove() }, form);
  document.body.append(dialog);
  dialog.showModal();
}
