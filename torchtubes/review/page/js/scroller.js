// A list that grows as it is scrolled.

import { fill, h } from "./dom.js";

export class Scroller {
  #source = null;
  #loading = null;

  constructor(list) {
    this.list = list;
    this.end = h("p.end.muted");
    this.element = h("div.scroller", {}, list, this.end);
    const options = { root: this.element, rootMargin: "400px" };
    this.observer = new IntersectionObserver((entries) => entries.at(-1).isIntersecting && this.more(), options);
  }

  /** `next(offset)` resolves to the following elements, and to none at the end. */
  show(next, emptyText) {
    return this.#start({ next, emptyText }, 1, () => 0);
  }

  /** Asks again for all that is shown, and keeps the place. */
  reload() {
    return this.#source && this.#start(this.#source, this.list.children.length || 1, () => this.element.scrollTop);
  }

  async #start({ next, emptyText }, wanted, place) {
    const source = (this.#source = { next, emptyText, ready: false, done: false });
    const elements = [];
    while (elements.length < wanted && !source.done) {
      const batch = await next(elements.length);
      if (source !== this.#source) return;
      elements.push(...batch);
      source.done = !batch.length;
    }
    const scrollTop = place();
    fill(this.list, elements);
    fill(this.end, !elements.length && emptyText);
    this.element.scrollTop = scrollTop;
    source.ready = true;
    this.#watch();
  }

  more() {
    return (this.#loading ??= this.#extend().finally(() => (this.#loading = null)));
  }

  async #extend() {
    const source = this.#source;
    if (!source?.ready || source.done) return;
    const elements = await source.next(this.list.children.length);
    if (source === this.#source) this.list.append(...elements);
    source.done = !elements.length;
    this.#watch();
  }

  #watch() {
    this.observer.disconnect(); // observing afresh reports an end that is still in view
    this.observer.observe(this.end);
  }
}
