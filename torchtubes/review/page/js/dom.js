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

// A handler that returns false cancels its event, so those of keys and the wheel have bodies that return nothing.

/** A choice by the pointer gives the keys back to the view. One by the keys may take several, and ends with Enter. */
export function menu(label, choices, value, onchange) {
  const options = Object.entries(choices).map(([value, text]) => h("option", { value }, text));
  const element = h("select", { ariaLabel: label }, options);
  let byKeys = false;
  element.value = value;
  element.onpointerdown = () => {
    byKeys = false;
  };
  element.onkeydown = (event) => {
    byKeys = true;
    if (leaves(event)) event.preventDefault(); // or Enter would open it
  };
  element.onchange = () => {
    if (!byKeys) element.blur();
    onchange(element.value);
  };
  return element;
}

/** The search is applied after a pause in typing, and at once on leaving the box. */
export function searchBox(placeholder, value, onchange) {
  let [applied, timer] = [value];
  const element = h("input", { type: "search", placeholder, ariaLabel: placeholder, value });
  const apply = () => {
    clearTimeout(timer);
    if (element.value !== applied && element.isConnected) onchange((applied = element.value));
  };
  element.oninput = () => {
    clearTimeout(timer);
    timer = setTimeout(apply, 200);
  };
  element.onblur = apply;
  element.onkeydown = (event) => {
    leaves(event);
  };
  return element;
}

/** Takes the focus from a field on Enter or Escape, and says whether it did. */
export function leaves({ key, isComposing, target }) {
  const leaving = !isComposing && ["Enter", "Escape"].includes(key);
  if (leaving) target.blur();
  return leaving;
}

/** As `scrollIntoView`, which would also scroll everything around the list. `top` is from the list's own. */
export function scrollWithin(list, top, height) {
  list.scrollTop = clamp(list.scrollTop, top + height - list.clientHeight, top);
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
