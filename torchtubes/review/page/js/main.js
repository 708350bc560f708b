// The frame around the views: which one is open, the header, and the keys that work everywhere.

import { alert } from "./alerts.js";
import { Unreachable } from "./api.js";
import { fill, number } from "./dom.js";
import { command, listen, showKeys } from "./keys.js";
import { Player } from "./player/player.js";
import { currentRoute } from "./route.js";
import { connect, redo, session, undo } from "./session.js";
import { retryThumbnails } from "./thumbnails.js";
import { Classes } from "./views/classes.js";
import { Gallery } from "./views/gallery.js";
import { Groups } from "./views/groups.js";
import { Overview } from "./views/overview.js";
import { TubeGrid } from "./views/tubes.js";

// A view has `element`, `commands`, `open()` and `refresh()`, and may have `close()`.
const VIEWS = new Map(
  Object.entries({
    groups: Groups,
    classes: Classes,
    tubes: TubeGrid,
    gallery: Gallery,
    overview: Overview,
    video: Player,
  }),
);
const byId = (id) => document.getElementById(id);

let view = null;
let unopened = null; // a view that failed to open
let parked = null; // the list that a video was opened from, so that going back finds it as it was

const everywhere = [
  command(["Z", "Ctrl+Z"], "Undo", undo),
  command(["Shift+Z", "Ctrl+Shift+Z"], "Redo", redo),
  command("?", "Show these keys", () => showKeys(commands())),
];
const commands = () => [...(view?.commands ?? []), ...everywhere];

async function navigate({ oldURL } = {}) {
  const route = currentRoute();
  const name = VIEWS.has(route.view) ? route.view : session.status.grouped ? "groups" : "tubes";
  const returning = parked?.address === location.href && parked;
  const scroll = view?.element.querySelector(".scroller")?.scrollTop;
  view?.close?.();
  if (name !== "video") parked = null;
  else if (view && !(view instanceof Player)) parked = { view, scroll, address: oldURL };

  view = returning ? returning.view : new (VIEWS.get(name))(route.options);
  fill(document.querySelector("main"), view.element);
  for (const tab of document.querySelectorAll("nav a")) tab.ariaCurrent = tab.hash === `#${name}` ? "page" : null;
  if (returning) view.element.querySelector(".scroller").scrollTop = returning.scroll;
  await (returning ? view.refresh() : open(view));
}

async function open(opening) {
  unopened = null;
  try {
    await opening.open();
  } catch (error) {
    unopened = opening;
    throw error;
  }
}

function recover() {
  retryThumbnails();
  return view && view === unopened ? open(view) : view?.refresh();
}

function showStatus() {
  const { status, stacks, pending, failed, unchanged, last } = session;
  const reading = status.unread > 0 && `Reading results: ${number(status.unread)} to go`;
  const following = status.following != null && `Following: ${Math.round(100 * status.following)}%`;
  fill(byId("folder"), status.folder);
  byId("groups-tab").hidden = !status.grouped;
  fill(byId("busy"), following || reading);
  byId("saved").dataset.state = failed ? "failed" : pending ? "saving" : unchanged ? "unchanged" : "saved";
  fill(byId("saved"), failed ? "Not saved" : pending ? "Saving…" : last);
  byId("saved").title = last;
  byId("undo").disabled = !stacks.undo.length;
  byId("redo").disabled = !stacks.redo.length;
}

addEventListener("unhandledrejection", (event) => {
  alert(event.reason.message);
  if (event.reason instanceof Unreachable) event.preventDefault(); // no fault of the page's
});
Object.assign(session, { onstatus: showStatus, onchange: () => view?.refresh(), onreturn: recover });
byId("undo").onclick = undo;
byId("redo").onclick = redo;
byId("help").onclick = () => showKeys(commands());
listen(commands);
await connect();
addEventListener("hashchange", navigate);
navigate();
