// Saving edits, undoing them, and noticing other windows' edits.
// The page never shows an edit of its own accord: it shows what the server has read back after saving.

import { alert } from "./alerts.js";
import { get, post, Unreachable } from "./api.js";

const POLL_MS = 1500;

export const newKey = () => crypto.randomUUID().replaceAll("-", "").slice(0, 16);

export const session = {
  status: { revision: null, classes: [] },
  pending: 0,
  failed: false,
  last: "",
  // Actions that this tab can undo and redo. They outlive a reload.
  stacks: JSON.parse(sessionStorage.getItem(location.pathname)) ?? { undo: [], redo: [] },
  onstatus() {},
  async onchange() {},
};

let queue = Promise.resolve();

/** Saves `edits` as one action, after those already waiting. Resolves to whether it was saved. */
export function commit(title, edits) {
  if (!edits.length) return false;
  return enqueue(() => save("actions", { title, edits }, remember));
}

/** For an action that the server takes long to work out, and which others need not wait for. */
export const commitSlowly = (endpoint, body) => track(() => save(endpoint, body, remember));

export const revoke = ({ id, title }) =>
  enqueue(() => save("actions", { title: `Undo: ${title}`, undoes: id }, remember));
export const undo = () => reverse("undo", "redo", "Undo");
export const redo = () => reverse("redo", "undo", "Redo");

function reverse(from, to, verb) {
  return enqueue(() => {
    const { id, title } = session.stacks[from].at(-1) ?? {};
    if (!id) return false;
    return save("actions", { title: `${verb}: ${title}`, undoes: id }, (action) => {
      session.stacks[from] = session.stacks[from].filter((other) => other.id !== id);
      session.stacks[to].push({ id: action.id, title });
    });
  });
}

function remember({ id, title }) {
  session.stacks.undo.push({ id, title });
  session.stacks.redo = [];
}

function enqueue(job) {
  const earlier = queue;
  return (queue = track(() => earlier.then(job)));
}

async function track(job) {
  session.pending++;
  session.onstatus();
  try {
    return await job();
  } finally {
    session.pending--;
    session.onstatus();
  }
}

async function save(endpoint, body, onsaved) {
  const action = { id: newKey(), ...body }; // the id makes a second try harmless
  for (;;) {
    try {
      await post(endpoint, action);
      break;
    } catch (error) {
      session.failed = true;
      session.onstatus();
      const message = `Not saved: ${action.title}. ${error.message}`;
      if (!(error instanceof Unreachable)) return alert(message) && false;
      if ((await alert(message, ["Try again", "Discard"])) === "Discard") return false;
    }
  }
  onsaved(action);
  sessionStorage.setItem(location.pathname, JSON.stringify(session.stacks));
  Object.assign(session, { failed: false, last: action.title });
  await sync().catch((error) => void alert(error.message));
  return true;
}

let syncing = Promise.resolve();

/** Brings the page up to date. Calls take turns, so that an old answer cannot overwrite a newer one. */
function sync() {
  const step = async () => {
    const before = session.status.revision;
    session.status = await get("status");
    session.onstatus();
    if (before !== null && before !== session.status.revision) await session.onchange();
  };
  return (syncing = syncing.then(step, step));
}

export async function connect() {
  addEventListener("beforeunload", (event) => session.pending && event.preventDefault());
  await sync();
  post("rescan", {}).then(sync);
  const poll = async () => {
    if (!document.hidden) await sync().catch((error) => void alert(error.message));
    setTimeout(poll, POLL_MS);
  };
  setTimeout(poll, POLL_MS);
}
