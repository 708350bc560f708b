"use strict";
// Users' text reaches the page through textContent and value only, never as markup.

const ROWS_PER_PAGE = 100;
const $ = (selector, root = document) => root.querySelector(selector);
const count = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;
const element = (tag, properties) => Object.assign(document.createElement(tag), properties);

const report = JSON.parse($("#data").textContent);
const rows = report.videos.flatMap((video) =>
  video.tubes.length ? video.tubes.map((tube) => ({ video, tube })) : [{ video, tube: null }],
);
const tubeRows = rows.filter((row) => row.tube);
let shown = rows;

// The review. A tube's `saved` decision is what the review file held; `edits` differ from that.

const storageKey = `torchtubes:${report.reviewPath}`;
const keyOf = ({ video, tube }) => `${video.name}/${tube.id}/${tube.digest}`;
const same = (a, b) => a?.verdict === b?.verdict && a?.class === b?.class;
const decisionOf = (row) => edits.get(keyOf(row))?.now ?? row.tube.saved ?? {};
const verdictOf = (row) => decisionOf(row).verdict ?? row.tube.verdict;
const edits = restoreEdits();
let unsaved = false;

function restoreEdits() {
  let stored;
  try {
    stored = new Map(JSON.parse(localStorage.getItem(storageKey)));
  } catch {
    return new Map();
  }
  // An edit lapses once the review file says something newer about its tube.
  const live = tubeRows.filter((row) => stored.has(keyOf(row)) && same(stored.get(keyOf(row)).was, row.tube.saved));
  return new Map(live.map((row) => [keyOf(row), stored.get(keyOf(row))]));
}

function decide(row, change) {
  const now = { ...decisionOf(row), ...change };
  if (same(now, row.tube.saved)) edits.delete(keyOf(row));
  else edits.set(keyOf(row), { was: row.tube.saved, now });
  unsaved = true;
}

function afterEdits() {
  try {
    localStorage.setItem(storageKey, JSON.stringify([...edits]));
  } catch {
    // Storage is full or turned off; leaving the page still asks first.
  }
  $("#status").textContent = edits.size ? `${count(edits.size, "tube")} edited${unsaved ? ", not saved" : ""}` : "";
  const names = new Set(tubeRows.map((row) => decisionOf(row).class).filter(Boolean));
  $("#classes").replaceChildren(...[...names].sort().map((value) => element("option", { value })));
  for (const node of document.querySelectorAll(".tube")) node.refresh();
}

function saveReview() {
  const videos = new Map(Object.entries(report.otherDecisions));
  // An empty list overrides what an older review, in another folder, says of the video.
  const entries = new Map(report.videos.filter((video) => video.inReview).map((video) => [video.name, []]));
  for (const row of tubeRows) {
    const decision = decisionOf(row);
    if (same(decision, {})) continue;
    if (!entries.has(row.video.name)) entries.set(row.video.name, []);
    entries.get(row.video.name).push({ id: row.tube.id, digest: row.tube.digest, ...decision });
  }
  const text = JSON.stringify({ format: report.format, videos: Object.fromEntries([...videos, ...entries]) }, null, 1);
  const href = URL.createObjectURL(new Blob([text], { type: "application/json" }));
  element("a", { href, download: "review.json" }).click();
  unsaved = false;
  $("#status").textContent = `Now move the downloaded file to ${report.reviewPath}`;
}

async function openReview(file) {
  try {
    const review = JSON.parse(await file.text());
    if (review.format !== report.format) throw new Error("it is not a review file of this version");
    const videos = new Map(Object.entries(review.videos));
    let matched = 0;
    for (const row of tubeRows) {
      const { id, digest } = row.tube;
      const entry = videos.get(row.video.name)?.find((e) => (e.digest ? e.digest === digest : e.id === id));
      if (!entry) continue;
      decide(row, { verdict: entry.verdict ?? undefined, class: entry.class ?? undefined });
      matched += 1;
    }
    afterEdits();
    $("#status").textContent = `Took ${matched} of the file's ${count([...videos.values()].flat().length, "decision")}`;
  } catch (error) {
    $("#status").textContent = `Cannot open ${file.name}: ${error.message}`;
  }
}

// The page. Only one page of rows is ever in the document.

function videoNode(video) {
  const node = $("#video").content.firstElementChild.cloneNode(true);
  $("h2", node).textContent = video.name;
  $("h2", node).title = video.path ?? "";
  $(".facts", node).textContent = `${video.size} · ${count(video.frames, "frame")} · ${count(video.tubes.length, "tube")}`;
  $(".problem", node).textContent = [video.changed && "Changed since the review.", video.problem].filter(Boolean).join(" ");
  $(".class", node).hidden = video.tubes.length < 2;
  $(".class", node).onchange = ({ target }) => {
    for (const tube of video.tubes) decide({ video, tube }, { class: target.value.trim() || undefined });
    afterEdits();
  };
  return node;
}

function tubeNode(row) {
  const { tube } = row;
  const node = $("#tube").content.firstElementChild.cloneNode(true);
  $(".score", node).textContent = tube.score.toFixed(2);
  $(".id", node).textContent = `tube ${tube.id}`;
  $(".span", node).textContent = tube.span;
  $(".note", node).textContent = tube.note ?? "";
  if (tube.strip) {
    $(".strip", node).append(element("img", { loading: "lazy", alt: `Tube ${tube.id}`, src: `strips/${tube.digest}.jpg` }));
  }
  const buttons = node.querySelectorAll("button");
  for (const button of buttons) {
    button.onclick = () => {
      // A second click hands the tube back to its score.
      decide(row, { verdict: decisionOf(row).verdict === button.value ? undefined : button.value });
      afterEdits();
    };
  }
  $(".class", node).onchange = ({ target }) => {
    decide(row, { class: target.value.trim() || undefined });
    afterEdits();
  };
  node.refresh = () => {
    node.dataset.verdict = verdictOf(row);
    node.classList.toggle("reviewed", Boolean(decisionOf(row).verdict));
    for (const button of buttons) button.setAttribute("aria-pressed", button.value === verdictOf(row));
    $(".class", node).value = decisionOf(row).class ?? "";
  };
  node.refresh();
  return node;
}

function applyFilters() {
  const search = $("#search").value.trim().toLowerCase();
  const [low, high] = [Number($("#low").value || 0), Number($("#high").value || 1)];
  const show = $("#show").value;
  const anyTube = low <= 0 && high >= 1 && ["all", "changed"].includes(show);
  shown = rows.filter((row) => {
    const decision = row.tube ? decisionOf(row) : {};
    if (![row.video.name, decision.class].some((text) => text?.toLowerCase().includes(search))) return false;
    if (show === "changed" && !row.video.changed) return false;
    if (anyTube) return true;
    if (!row.tube || row.tube.score < low || row.tube.score > high) return false;
    return ["all", "changed", verdictOf(row)].includes(show) || (show === "reviewed" && !same(decision, {}));
  });
  const sign = { name: 0, best: -1, worst: 1 }[$("#sort").value];
  const rank = (row) => (row.tube ? sign * row.tube.score : 2);
  if (sign) shown.sort((a, b) => rank(a) - rank(b));
  showPage(1);
}

function showPage(wanted) {
  const pages = Math.max(Math.ceil(shown.length / ROWS_PER_PAGE), 1);
  const page = Math.min(Math.max(Math.round(wanted) || 1, 1), pages);
  const visible = shown.slice((page - 1) * ROWS_PER_PAGE, page * ROWS_PER_PAGE);
  const nodes = visible.flatMap((row, index) => [
    ...(row.video === visible[index - 1]?.video ? [] : [videoNode(row.video)]),
    ...(row.tube ? [tubeNode(row)] : []),
  ]);
  $("#rows").replaceChildren(...(nodes.length ? nodes : ["Nothing matches."]));
  $("#page").value = page;
  $("#pages").textContent = `of ${pages.toLocaleString("en")}`;
  $("#previous").disabled = page === 1;
  $("#next").disabled = page === pages;
  scrollTo(0, 0);
}

function showSummary() {
  const changed = report.videos.filter((video) => video.changed).length;
  $("#totals").textContent = `${count(report.videos.length, "video")} · ${count(tubeRows.length, "tube")}`;
  $("#review-path").textContent = report.reviewPath;
  $("#changed").hidden = !changed;
  $("#changed").textContent =
    `${count(changed, "video")} changed since the review, and the decisions on their old tubes no longer apply. ` +
    "Show “changed since the review”, look at them again, and save.";
  $("#failures").hidden = !report.failures.length;
  $("#failures").open = report.failures.length <= 10;
  $("#failures summary").textContent = `${count(report.failures.length, "video")} failed`;
  for (const { video, error } of report.failures) {
    const item = $("#failures ul").appendChild(element("li"));
    item.append(element("b", { textContent: video }), `: ${error}`);
  }
}

for (const id of ["search", "low", "high", "show", "sort"]) $(`#${id}`).oninput = applyFilters;
$("#filters").onsubmit = (event) => event.preventDefault();
$("#page").onchange = ({ target }) => showPage(Number(target.value));
$("#previous").onclick = () => showPage(Number($("#page").value) - 1);
$("#next").onclick = () => showPage(Number($("#page").value) + 1);
$("#save").onclick = saveReview;
$("#open").onclick = () => $("#file").click();
$("#file").onchange = ({ target }) => target.files.length && openReview(target.files[0]).then(() => (target.value = ""));
addEventListener("beforeunload", (event) => unsaved && event.preventDefault());
showSummary();
showPage(1);
afterEdits();
