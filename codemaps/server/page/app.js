// Ties the page together: every action changes `state`, and `refresh` makes the page match it.

import * as api from "./api.js";
import { baseName, clearCards, makeCard, moveFocus, showVerdict } from "./cards.js";
import { Stage } from "./stage.js";
import { NO_THRESHOLD, readAddress, state, toggleVerdict, verdictOf, writeAddress } from "./state.js";

const PAGE = 60, MOST_HITS = 5000; // the server's limit on k
const HINTS = { point: "Click an object", box: "Drag a box around an object", paint: "Paint an object; Shift erases" };
const afresh = () => ({ accepted: [], rejected: [], threshold: NO_THRESHOLD });
const $ = (id) => document.getElementById(id);
const sentence = (text) => text.slice(0, 1).toUpperCase() + text.slice(1);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

const stage = new Stage($("stage"), (mark) => go({ mark, sweep: null, ...afresh() }));
let hits = null, sweeps = [], staged = null, more = null, took = "", work = new AbortController();

function go(change) {
  Object.assign(state, change);
  writeAddress({ push: true });
  return attempt(refresh);
}

/** Run a task in place of the one before it, with the loading and error states. */
async function attempt(task) {
  work.abort();
  const { signal } = (work = new AbortController());
  $("results").ariaBusy = true;
  $("error").hidden = true;
  try {
    await task(signal);
  } catch (error) {
    if (signal.aborted) return;
    Object.assign($("error"), { hidden: false, textContent: sentence(error.message) });
  }
  if (!signal.aborted) $("results").ariaBusy = false;
}

async function refresh(signal) {
  const searching = state.photo && state.mark;
  $("filter").value = state.where;
  $("filter").disabled = Boolean(state.sweep);
  $("query").hidden = !state.photo;
  $("classes").hidden = !state.sweep;
  $("welcome").hidden = Boolean(state.photo || state.sweep);
  $("browse").ariaPressed = !searching && !state.sweep;
  $("sweeps").ariaPressed = Boolean(state.sweep);
  showExamples();
  try {
    if (state.photo) await showQuery(signal);
    await (state.sweep ? showSweep(signal, PAGE) : searching ? search(signal, PAGE) : browse(signal));
  } catch (error) {
    if (!signal.aborted) showGrid("", null); // old hits must not pass for the answer
    throw error;
  }
}

async function showQuery(signal) {
  const path = api.photoPath(state.photo);
  if (staged !== path) {
    const [info, photo] = await Promise.all([api.json(path, undefined, signal), api.picture(state.photo, "large")]);
    signal.throwIfAborted();
    stage.show(photo, info.size);
    $("query-name").textContent = info.path ? baseName(info) : "Your photo";
    staged = path;
  }
  const marked = Object.keys(state.mark ?? {}).length > 0;
  const selection = marked ? await api.json("select", { ...state.photo, ...state.mark }, signal) : null;
  stage.select(state.mark, selection?.mask);
}

function showGrid(title, found) {
  hits = found;
  clearCards($("grid"));
  $("title").textContent = title;
  $("status").textContent = "";
  $("hit-tools").hidden = !hits;
  $("note").hidden = $("empty").hidden = $("more").hidden = true;
}

async function browse(signal, after = -1) {
  const page = await api.json("images", { after, limit: PAGE, where: state.where }, signal);
  if (after < 0) showGrid("Photos", null);
  for (const image of page.images) {
    $("grid").append(makeCard(image, { action: "Open", onOpen: () => open({ id: image.id }, null) }));
  }
  $("status").textContent = page.total.toLocaleString("en") + (state.where ? " pass the filter" : "");
  showEmpty(!page.total, state.where ? "No photo passes this filter." : "This store is empty. Add photos with codemaps index.");
  offerMore(page.next !== null, (next) => browse(next, page.next));
}

async function search(signal, k) {
  const examples = (verdict) => state[verdict].map(({ id, mask }) => ({ id, mask }));
  const positive = [{ ...state.photo, ...state.mark }, ...examples("accepted")];
  const answer = await api.json("search", { positive, negative: examples("rejected"), k, where: state.where || null }, signal);
  showHits("Matches", answer);
  Object.assign($("note"), { hidden: !answer.notes.length, textContent: sentence(answer.notes.join(" ")) });
  offerMoreHits(k, search);
}

async function showSweep(signal, k) {
  const { name, label } = state.sweep;
  const choose = (choice) => go({ sweep: { name, label: choice }, ...afresh() });
  const chip = (text) => Object.assign(document.createElement("button"), { textContent: text, ariaPressed: text === label, onclick: () => choose(text) });
  $("sweep-name").value = name;
  $("class-list").replaceChildren(...Object.values(sweeps.find((sweep) => sweep.name === name)?.classes ?? {}).map(chip));
  showHits(label, await api.json(`sweeps/top?${new URLSearchParams({ name, label, k })}`, undefined, signal));
  offerMoreHits(k, showSweep);
}

function showHits(title, answer) {
  showGrid(title, answer.hits);
  took = `${answer.milliseconds < 10 ? answer.milliseconds.toFixed(1) : Math.round(answer.milliseconds)} ms`;
  for (const hit of hits) {
    const onOpen = () => open({ id: hit.id }, hit.segments.length ? { mask: hit.mask } : null);
    $("grid").append(makeCard(hit, { action: "Search from this hit", onOpen, onVerdict: (verdict) => judge(hit, verdict) }));
  }
  const scores = hits.map((hit) => hit.score);
  const [low, high] = hits.length ? [Math.min(...scores), Math.max(...scores)] : [0, 1];
  Object.assign($("threshold"), { min: Math.floor(100 * low - 1) / 100, max: Math.ceil(100 * high + 1) / 100 });
  applyThreshold();
}

const passing = () => hits.filter((hit) => hit.score >= state.threshold);

function applyThreshold() {
  if (!hits) return;
  hits.forEach((hit, number) => {
    $("grid").children[number].hidden = hit.score < state.threshold;
    showVerdict($("grid").children[number], verdictOf(hit.id));
  });
  const shown = passing().length, taken = state.accepted.length;
  $("threshold").value = state.threshold;
  $("threshold-value").value = state.threshold === NO_THRESHOLD ? "any" : state.threshold.toFixed(2);
  $("status").textContent = `${shown < hits.length ? `${shown} of ` : ""}${counted(hits.length, "photo")} in ${took}`;
  $("download").textContent = `Download ${taken || shown} as COCO`;
  $("download").disabled = !taken && !shown;
  showEmpty(!shown, hits.length ? "No hit scores this high. Lower the threshold." : "Nothing was found. Try another selection or filter.");
}

function showEmpty(empty, textContent) {
  Object.assign($("empty"), { hidden: !empty, textContent });
}

function offerMore(available, task) {
  $("more").hidden = !available;
  more = task;
}

function offerMoreHits(k, show) {
  offerMore(hits.length === k && k < MOST_HITS, (next) => show(next, Math.min(2 * k, MOST_HITS)));
}

function judge(hit, verdict) {
  toggleVerdict(hit, verdict);
  showExamples();
  applyThreshold();
}

function showExamples() {
  clearCards($("example-list"));
  for (const verdict of ["accepted", "rejected"]) {
    for (const example of state[verdict]) {
      const card = makeCard(example, { action: "Take back", onOpen: () => judge(example, verdict) });
      showVerdict(card, verdict);
      $("example-list").append(card);
    }
  }
  $("examples").hidden = !$("example-list").children.length;
  $("examples-title").textContent = `${state.accepted.length} accepted, ${state.rejected.length} rejected`;
  $("refine").hidden = !state.mark;
}

async function open(photo, mark) {
  scrollTo(0, 0);
  await go({ photo, mark, sweep: null, ...afresh() });
  if (!mark) $("stage").focus({ preventScroll: true });
}

function upload(file) {
  if (file) attempt(async (signal) => open({ upload: (await api.json("uploads", file, signal)).upload }, null));
}

async function download() {
  const label = $("label").value.trim() || state.sweep?.label || "object";
  const chosen = state.accepted.length ? state.accepted : passing();
  const segmentsOf = ({ id, score, mask }) => {
    const hit = hits.find((other) => other.id === id && other.mask.counts === mask.counts);
    return (hit?.segments ?? [{ score, mask }]).map((segment) => ({ id, label, score: segment.score, mask: segment.mask }));
  };
  const href = URL.createObjectURL(await api.blob("export", { masks: chosen.flatMap(segmentsOf) }));
  Object.assign(document.createElement("a"), { href, download: "codemaps-coco.json" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

function openSweep(name) {
  const sweep = sweeps.find((other) => other.name === name) ?? sweeps[0];
  go({ photo: null, mark: null, sweep: { name: sweep.name, label: Object.values(sweep.classes)[0] }, ...afresh() });
}

function chooseTool(tool) {
  stage.tool = tool;
  $("hint").textContent = HINTS[tool];
  for (const button of document.querySelectorAll("[data-tool]")) button.ariaPressed = button.dataset.tool === tool;
}

function onKey(event) {
  const typing = event.target.matches("input:not([type=range]), select");
  if (typing || event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
  const press = (button) => () => button?.checkVisibility() && button.click();
  const card = event.target.closest(".card");
  const action = event.key.startsWith("Arrow") && event.target !== $("threshold") ? () => moveFocus($("grid"), event.key) : {
    a: press(card?.querySelector(".accept")),
    x: press(card?.querySelector(".reject")),
    r: press($("refine")),
    d: press($("download")),
    c: () => chooseTool("point"),
    b: () => chooseTool("box"),
    p: () => chooseTool("paint"),
    "/": () => $("filter").focus(),
    "?": () => $("keys").showModal(),
    escape: press($("browse")),
  }[event.key.toLowerCase()];
  if (!action) return;
  event.preventDefault();
  action();
}

async function describeStore() {
  const [store, list] = await Promise.all([api.json("store"), api.json("sweeps")]);
  sweeps = list;
  $("store").textContent = `${store.name} · ${counted(store.images, "photo")} · ${store.encoder}`;
  $("sweeps").hidden = !sweeps.length;
  $("sweep-name").replaceChildren(...sweeps.map(({ name }) => new Option(name, name)));
}

function restore() {
  readAddress();
  attempt(async (signal) => {
    await describeStore();
    await refresh(signal);
  });
}

for (const button of document.querySelectorAll("[data-tool]")) button.onclick = () => chooseTool(button.dataset.tool);
$("browse").onclick = $("clear").onclick = () => go({ mark: null, sweep: null, ...afresh() });
$("whole").onclick = () => go({ mark: {}, ...afresh() });
$("refine").onclick = () => go({});
$("sweeps").onclick = () => openSweep();
$("sweep-name").onchange = (event) => openSweep(event.target.value);
$("upload").onclick = $("drop").onclick = () => $("file").click();
$("file").onchange = ({ target }) => {
  upload(target.files[0]);
  target.value = "";
};
$("help").onclick = () => $("keys").showModal();
$("more").onclick = () => attempt(more);
$("download").onclick = () => attempt(download);
$("filter-form").onsubmit = (event) => {
  event.preventDefault();
  go({ where: $("filter").value.trim() });
};
$("filter").oninput = ({ target }) => !target.value && state.where && go({ where: "" });
$("threshold").oninput = ({ target }) => {
  state.threshold = target.valueAsNumber > Number(target.min) ? target.valueAsNumber : NO_THRESHOLD;
  applyThreshold();
};
$("threshold").onchange = () => writeAddress();
for (const type of ["dragover", "dragleave", "drop"]) {
  addEventListener(type, (event) => {
    event.preventDefault();
    document.body.classList.toggle("dragging", type === "dragover");
    if (type === "drop") upload(event.dataTransfer.files[0]);
  });
}
addEventListener("paste", (event) => upload(event.clipboardData.files[0]));
addEventListener("keydown", onKey);
addEventListener("popstate", restore);
chooseTool("point");
restore();
