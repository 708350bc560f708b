// Commands: each has keys and a description, so the keyboard, the buttons and the list of keys cannot disagree.

import { h } from "./dom.js";

const SYMBOLS = { ArrowLeft: "←", ArrowRight: "→", ArrowUp: "↑", ArrowDown: "↓", " ": "Space", Escape: "Esc" };

export const command = (keys, label, run, hint = label) => ({ keys: [keys].flat(), label, run, hint });

function nameOf(event) {
  const letter = /^[a-z]$/i.test(event.key);
  const shifted = event.shiftKey && (letter || event.key.length > 1); // a symbol already shows its Shift
  const control = (event.ctrlKey && !event.altKey) || event.metaKey; // Ctrl with Alt is AltGr, which types [ and ]
  return `${control ? "Ctrl+" : ""}${shifted ? "Shift+" : ""}${letter ? event.key.toUpperCase() : event.key}`;
}

export function listen(currentCommands) {
  addEventListener("keydown", (event) => {
    if (event.target.closest("input, select, dialog")) return;
    if (event.altKey && event.key.length > 1) return; // the browser's back and forward
    if (event.key === "Enter" && event.target.closest("button, a")) return;
    const key = nameOf(event);
    const found = currentCommands().find(({ keys }) => keys.includes(key));
    if (!found) return;
    event.preventDefault();
    found.run(key);
  });
  // The second click of a double click would act on the next tube, or on the button that took this one's place.
  const dropSecondClick = (event) => {
    if (event.detail > 1 && event.target.closest("button:not(.repeats)")) event.stopPropagation();
  };
  addEventListener("click", dropSecondClick, { capture: true });
  // After a click, Enter and Space belong to the view again, not to the button.
  addEventListener("click", (event) => event.detail && event.target.closest("button, a")?.blur(), { capture: true });
}

export const keyCap = (key) =>
  h(
    "kbd",
    {},
    key.replace(/Arrow\w+|^ $|Escape/, (name) => SYMBOLS[name]),
  );

export const button = ({ keys, label, run, hint }, properties = {}) =>
  h(
    "button",
    { onclick: () => run(keys[0]), title: hint, ...properties },
    label,
    keyCap(keys[0].replace("Shift+", "⇧")),
  );

export function showKeys(commands) {
  const caps = (keys) => (keys.length > 4 ? [keyCap(keys[0]), "to", keyCap(keys.at(-1))] : keys.map(keyCap));
  const rows = commands.map(({ keys, hint }) => h("div", {}, h("span", {}, hint), caps(keys)));
  const dialog = h(
    "dialog.keys",
    { onclose: () => dialog.remove(), onclick: () => dialog.close() },
    h("h2", {}, "Keys"),
  );
  dialog.append(h("section", {}, rows));
  document.body.append(dialog);
  dialog.showModal();
}
