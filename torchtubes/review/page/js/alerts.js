// Messages that stay until they are dismissed or withdrawn.

import { h } from "./dom.js";

const shelf = document.getElementById("alerts");
const shown = (text) => [...shelf.children].find((element) => element.firstChild.textContent === text);

export const withdraw = (text) => shown(text)?.remove();

/** Shows `text`, with a button for each of `choices`, and resolves to the one that was pressed. */
export function alert(text, choices = ["Close"]) {
  if (choices.length === 1 && shown(text)) return;
  return new Promise((resolve) => {
    const choose = (choice) => () => {
      element.remove();
      resolve(choice);
    };
    const buttons = choices.map((choice) => h("button", { onclick: choose(choice) }, choice));
    const element = h("div.alert", {}, h("span", {}, text), buttons);
    shelf.append(element);
  });
}
