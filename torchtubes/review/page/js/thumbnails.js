// Loading the pictures of a list: only those in sight, and few at once.
// A browser opens six connections to a server, and an edit must never wait for one behind a screenful of pictures.

import { h } from "./dom.js";

const AT_ONCE = 3;

const wanted = new WeakMap(); // by image element, the address that it is to show
const inSight = new Set();
let loading = 0;

const observer = new IntersectionObserver(
  (entries) => {
    for (const { target, isIntersecting } of entries) isIntersecting ? inSight.add(target) : inSight.delete(target);
    loadMore();
  },
  { scrollMargin: "300px" },
);

export function thumbnail(address) {
  const image = h("img", { alt: "", draggable: false });
  image.addEventListener("error", () => image.parentElement?.classList.add("missing"));
  image.addEventListener("load", () => image.parentElement?.classList.remove("missing"));
  if (address) showThumbnail(image, address);
  return image;
}

export function showThumbnail(image, address) {
  wanted.set(image, address);
  observer.observe(image);
  loadMore();
}

export function retryThumbnails() {
  for (const image of document.querySelectorAll(".missing > img")) {
    image.parentElement.classList.remove("missing"); // a hidden image is never in sight
    showThumbnail(image, image.src);
  }
}

function loadMore() {
  for (const image of inSight) {
    if (loading === AT_ONCE) return;
    if (!image.isConnected || !wanted.has(image)) continue;
    image.src = wanted.get(image);
    wanted.delete(image);
    loading++;
    image
      .decode()
      .catch(() => {})
      .then(() => {
        loading--;
        loadMore();
      });
  }
}
