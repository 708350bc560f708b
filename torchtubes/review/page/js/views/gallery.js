// The images that an export would write, with their labels.

import { get, stillUrl, url } from "../api.js";
import { count, fill, h, menu, searchBox } from "../dom.js";
import { button, command } from "../keys.js";
import { MaskLoader } from "../masks.js";
import { picture } from "../picture.js";
import { link, rememberOptions } from "../route.js";
import { Scroller } from "../scroller.js";
import { thumbnail } from "../thumbnails.js";

const SIDE = 640;
const SPREAD = { 4: "4 images of each video", 12: "12 images of each video", 0: "Every image" };

export class Gallery {
  #toggleMasks = command("M", "Masks", () => this.showMasks(!this.masks.on), "Show or hide the masks");
  commands = [command("H", "Hide or show the labels", () => this.element.classList.toggle("bare")), this.#toggleMasks];
  masks = new MaskLoader(() => this.showMasks(false));

  constructor(options) {
    this.options = { search: "", each: "4", ...options };
    const option = (name) => (value) => {
      this.options[name] = value;
      rememberOptions("gallery", this.options);
      this.open();
    };
    this.scroller = new Scroller(h("div.tiles"));
    this.tally = h("span.tally.muted");
    this.masksButton = button(this.#toggleMasks);
    const toolbar = h(
      "div.toolbar",
      {},
      searchBox("Video or class", this.options.search, option("search")),
      menu("How many", SPREAD, this.options.each, option("each")),
      this.masksButton,
      this.tally,
      h("span.muted.push", {}, "An object with no box here is learned as background. Click an image to correct it."),
    );
    this.element = h("section.view", {}, toolbar, this.scroller.element);
    this.showMasks(this.options.masks === "on");
  }

  showMasks(on) {
    this.masks.turn(on);
    this.masksButton.ariaPressed = on;
    this.element.classList.toggle("masked", on);
    if (on) this.options.masks = "on";
    else delete this.options.masks;
    if (this.element.isConnected) rememberOptions("gallery", this.options);
  }

  open() {
    return this.scroller.show((offset) => this.tiles(offset), "Nothing here would be exported.");
  }

  refresh() {
    return this.scroller.reload();
  }

  async tiles(offset) {
    const { masks, ...query } = this.options;
    const { images, total } = await get("gallery", { ...query, offset });
    fill(this.tally, `${count(total, "image")} to export`);
    return images.map((image) => {
      const { video, frame, painting } = image;
      const address = painting ? url("painted", { video, frame, side: SIDE, painting }) : stillUrl(video, frame, SIDE);
      const shown = picture(thumbnail(address), image, image.boxes);
      this.masks.watch(shown, image);
      return h(
        "a.tile",
        { href: link("video", { video, frame }) },
        h("div.mount", {}, shown),
        h("div.line", {}, h("span", {}, image.videoName), h("span.muted", {}, `frame ${frame}`)),
      );
    });
  }
}
