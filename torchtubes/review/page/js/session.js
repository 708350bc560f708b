// Saving edits, undoing them, and noticing other windows' edits.
// The page never shows an edit of its own accord: it shows what the server has read back after saving.

import { alert, withdraw } from "./alerts.js";
import { connection, get, post, Unreachable } from "./api.js";

const POLL_MS = 1500;

export const newKey = () => crypto.randomUUID().replaceAll("-", "").slice(0, 16);

export const session = {
  status: { revision: null, classes: [] },
  pending: 0,
  failed: false,
  unchanged: false,
  last: "", // what became of the last action
  // Actions that this tab can undo and redo. They outlive a reload.
  stacks: JSON.parse(sessionStorage.getItem(location.pathname)) ?? { undo: [], redo: [] },
  onstatus() {},
  async onchange() {},
  async onreturn() {}, // the server answers again
};

let queue = Promise.resolve();

/** Saves `edits` as one action, after those already waiting. Resolves to the server's outcome, or to null. */
export const commit = (title, edits) => commitPlanned(() => ({ title, edits }));

/**
 * The same for an action that depends on what earlier ones did: `plan` runs once the page shows them.
 * It resolves to a title with edits or with an `endpoint` and its arguments, or to nothing.
 */
export function commitPlanned(plan) {
  return enqueue(async () => {
    const { endpoint = "actions", ...body } = (await plan()) || { edits: [] };
    return body.edits?.length === 0 ? null : save(endpoint, body, (action, saved) => saved && remember(action));
  });
}

export const allSaved = () => queue;

export const revoke = ({ id, title }) => commitPlanned(() => ({ title: `Undo: ${title}`, undoes: id }));
export const undo = () => reverse("undo", "redo", "Undo");
export const redo = () => reverse("redo", "undo", "Redo");

function reverse(from, to, verb) {
  return enqueue(() => {
    const { id, title } = session.stacks[from].at(-1) ?? {};
    if (!id) return null;
    return save("actions", { title: `${verb}: ${title}`, undoes: id }, (action, saved) => {
      session.stacks[from] = session.stacks[from].filter((other) => other.id !== id);
      if (saved) session.stacks[to].push({ id: action.id, title });
    });
  });
}

function remember({ id, title }) {
  session.stacks.undo.push({ id, title });
  session.stacks.redo = [];
}

function enqueue(job) {
  const earlier = queue;
  const done = track(() => earlier.then(job));
  queue = done.catch(() => {}); // its caller hears of a fault, and later actions go on
  return done;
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

async function save(endpoint, body, onanswer) {
  const action = { id: newKey(), ...body }; // the id makes a second try harmless
  let outcome;
  while (!outcome) {
    try {
      outcome = await post(endpoint, action);
    } catch (error) {
      session.failed = true;
      session.onstatus();
      if (!(error instanceof Unreachable)) {
        alert(`Not saved: ${action.title}. ${error.message}`);
        return null;
      }
      const question = `Not saved: ${action.title}. The server did not answer.`;
      if ((await alert(question, ["Try again", "Discard"])) === "Discard") return null;
    }
  }
  onanswer(action, outcome.saved);
  sessionStorage.setItem(location.pathname, JSON.stringify(session.stacks));
  const last = outcome.saved ? `Saved · ${action.title}` : `Nothing changed · ${outcome.note}`;
  Object.assign(session, { failed: false, unchanged: !outcome.saved, last });
  await sync().catch((error) => void alert(error.message));
  return outcome;
}

let syncing = Promise.resolve();

/** Brings the page up to date. Calls take turns, so that an old answer cannot overwrite a newer one. */
function sync() {
  const step = async () => {
    const before = session.status.revision;
    session.status = await get("status");
    session.onstatus();
    if (connection.missed) {
      connection.missed = false;
      withdraw(new Unreachable().message);
      await session.onreturn();
    } else if (before !== null && before !== session.status.revision) await session.onchange();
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
