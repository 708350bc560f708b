// The images that an export would write, with their labels.

import { get, stillUrl, url } from "../api.js";
import { count, fill, h, menu, searchBox } from "../dom.js";
import { command } from "../keys.js";
import { picture } from "../picture.js";
import { link, rememberOptions } from "../route.js";
import { Scroller } from "../scroller.js";
import { thumbnail } from "../thumbnails.js";

const SIDE = 640;
const SPREAD = { 4: "4 images of each video", 12: "12 images of each video", 0: "Every image" };

export class Gallery {
  commands = [command("H", "Hide or show the labels", () => this.element.classList.toggle("bare"))];

  constructor(options) {
    this.options = { search: "", each: "4", ...options };
    const option = (name) => (value) => {
      this.options[name] = value;
      rememberOptions("gallery", this.options);
      this.open();
    };
    this.scroller = new Scroller(h("div.tiles"));
    this.tally = h("span.tally.muted");
    const toolbar = h(
      "div.toolbar",
      {},
      searchBox("Video or class", this.options.search, option("search")),
      menu("How many", SPREAD, this.options.each, option("each")),
      this.tally,
      h("span.muted.push", {}, "An object with no box here is learned as background. Click an image to correct it."),
    );
    this.element = h("section.view", {}, toolbar, this.scroller.element);
  }

  open() {
    return this.scroller.show((offset) => this.tiles(offset), "Nothing here would be exported.");
  }

  refresh() {
    return this.scroller.reload();
  }

  async tiles(offset) {
    const { images, total } = await get("gallery", { ...this.options, offset });
    fill(this.tally, `${count(total, "image")} to export`);
    return images.map((image) => {
      const { video, frame, painting } = image;
      const address = painting ? url("painted", { video, frame, side: SIDE, painting }) : stillUrl(video, frame, SIDE);
      return h(
        "a.tile",
        { href: link("video", { video, frame }) },
        h("div.mount", {}, picture(thumbnail(address), image, image.boxes)),
        h("div.line", {}, h("span", {}, image.videoName), h("span.muted", {}, `frame ${frame}`)),
      );
    });
  }
}
