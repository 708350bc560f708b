// Building elements. Strings only ever become text nodes, so no name can turn into markup.

export function h(spec, properties = {}, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  const { dataset = {}, style = {}, ...rest } = properties;
  Object.assign(element, rest);
  Object.assign(element.dataset, dataset);
  Object.assign(element.style, style);
  return fill(element, ...children);
}

/** Replaces the element's children. Lists are flattened, and false and null are left out. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

export function menu(label, choices, value, onchange) {
  const options = Object.entries(choices).map(([value, text]) => h("option", { value }, text));
  const element = h("select", { ariaLabel: label }, options);
  element.value = value;
  element.onchange = () => {
    element.blur(); // gives the keys back
    onchange(element.value);
  };
  return element;
}

export function searchBox(placeholder, value, onchange) {
  let timer;
  const element = h("input", { type: "search", placeholder, ariaLabel: placeholder, value });
  element.oninput = () => {
    clearTimeout(timer);
    timer = setTimeout(() => onchange(element.value), 200);
  };
  element.onkeydown = (event) => event.key === "Enter" && element.blur();
  return element;
}

/** Positions a box over a picture of the whole frame, at whatever size that is shown. */
export function boxStyle([x1, y1, x2, y2], { width, height }) {
  const share = (length, whole) => `${(100 * length) / whole}%`;
  return {
    left: share(x1, width),
    top: share(y1, height),
    width: share(x2 - x1, width),
    height: share(y2 - y1, height),
  };
}

export const number = (value) => value.toLocaleString("en");
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : noun.endsWith("x") ? "es" : "s"}`;
export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
