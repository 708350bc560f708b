// Messages that stay until they are dismissed.

import { h } from "./dom.js";

/** Shows `text`, with a button for each of `choices`, and resolves to the one that was pressed. */
export function alert(text, choices = ["Close"]) {
  const shelf = document.getElementById("alerts");
  if (choices.length === 1 && [...shelf.children].some((other) => other.firstChild.textContent === text)) return;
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
