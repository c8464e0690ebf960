// The queue, the keys and the saving of decisions. Users' text is only ever assigned to textContent.

import { loadClip, requestJson } from "./api.js";
import { Player } from "./player.js";

const PREFETCH_COUNT = 3;
const NUMBERED_LABEL_COUNT = 9;
const UNDO_STORAGE_KEY = `undo ${location.pathname}`;

const select = (selector) => document.querySelector(selector);
const formatCount = (count) => count.toLocaleString("en");
const filters = select("#filters");
const dialog = select("dialog");
const player = new Player(addEvent, removeEvent);

let session;
let queue = { total: 0, counts: {}, items: [], sampled: false };
let item = null;
let upcomingItems = [];
// A response is dropped if the page has moved on since its request.
let viewId = 0;
// Changes are saved in order, while the next item already plays.
let pendingSaves = Promise.resolve();
let pendingSaveCount = 0;
let saveFailure = null;
const undoStack = JSON.parse(sessionStorage.getItem(UNDO_STORAGE_KEY) ?? "[]");

const isReady = () => document.body.dataset.state === "ready";
const hasTimeline = () => isReady() && player.clip.kind !== "image";
const isConnected = () => document.body.dataset.state !== "failed";

// By key: when the action is available, and the action.
const actions = {
  a: [isReady, () => decide("accepted")],
  r: [isReady, () => decide("rejected")],
  u: [isReady, () => decide("unsure")],
  l: [isReady, relabelByName],
  z: [isConnected, undoLastChange],
  m: [hasTimeline, () => addEvent(...getIntervalAtPlayhead())],
  n: [() => isReady() && item.track && player.clip.boxes?.length, nameTrack],
  s: [hasTimeline, () => player.moveBound("start", player.time)],
  e: [hasTimeline, () => player.moveBound("end", player.time)],
  " ": [hasTimeline, () => player.togglePlayback()],
  "-": [hasTimeline, () => player.multiplySpeed(1 / 2)],
  "+": [hasTimeline, () => player.multiplySpeed(2)],
  arrowleft: [() => isConnected() && queue.total, showPreviousItem],
  arrowright: [() => isConnected() && queue.total, () => (item ? showNextItem() : loadItems(0))],
};
actions["="] = actions["+"];

function setState(state, heading = "", text = "") {
  document.body.dataset.state = state;
  select("#notice h2").textContent = heading;
  select("#notice p").textContent = text;
  if (heading) player.clear();
  for (const button of document.querySelectorAll("[data-key]")) {
    button.disabled = !actions[button.dataset.key][0]();
  }
}

function showMessage(text, isWarning = false) {
  select("#message").textContent = text;
  select("#message").classList.toggle("warning", isWarning);
}

function showFailure(error) {
  viewId += 1;
  const advice = error.status
    ? "Correct that, then reload this page."
    : "Run chimpbench review again, and open the address that it prints.";
  const loss = saveFailure ? "Your last change was not saved. Earlier ones were." : "Your decisions are saved.";
  setState("failed", error.message, `${loss}\n${advice}`);
}

function showProgress() {
  const decidedCount = Object.values(queue.counts).reduce((sum, count) => sum + count, 0);
  select("#counts").textContent = `${formatCount(decidedCount)} of ${formatCount(queue.total)} decided`;
  Object.assign(select("progress"), { max: queue.total || 1, value: decidedCount });
}

function showEnd() {
  item = null;
  select("#title").textContent = select("#details").textContent = "";
  select("#verdict").hidden = true;
  if (!session.detection_count) {
    return setState("empty", "This prediction has no detections", "A lower threshold= in predict gives more.");
  }
  const knownText = session.known_count
    ? `\n${formatCount(session.known_count)} detections are in time that was reviewed before, and are left out.`
    : "";
  if (!queue.total) return setState("empty", "No detection passes these filters", knownText.trim());
  const counts = Object.entries(queue.counts);
  const skippedCount = queue.total - counts.reduce((sum, [, count]) => sum + count, 0);
  const summary = counts.map(([verdict, count]) => `${formatCount(count)} ${verdict}`).join(", ");
  const nextCommand = queue.sampled ? "calibrate" : "train";
  const advice = skippedCount
    ? `${formatCount(skippedCount)} are undecided. Press → to start again.`
    : `Stop the server with Ctrl+C. The study is ready for chimpbench ${nextCommand}.`;
  setState("finished", skippedCount ? "End of the queue" : "Finished", `${summary}\n${advice}${knownText}`.trim());
}

function describeItem() {
  select("#title").textContent = `${item.label}?`;
  const track = item.naming;
  const suggestionScore = track?.suggestion_score ? ` (${Number(track.suggestion_score).toFixed(2)})` : "";
  const parts = [
    item.score !== null && `score ${item.score.toFixed(3)}`,
    item.track && `track ${item.track}${track?.individual ? `: ${track.individual}` : ""}`,
    track?.suggestion && `suggested: ${track.suggestion}${suggestionScore}`,
    item.question[0] !== item.start && `the middle of ${Math.round(item.end - item.start)} s`,
    item.site && `site ${item.site}`,
    item.start_at.slice(0, 19).replace("T", " "),
    item.file.split("/").slice(-2).join("/"),
  ];
  select("#details").textContent = parts.filter(Boolean).join("  ·  ");
  select("#details").title = item.file;
  const { decision } = item;
  select("#verdict").hidden = !decision;
  if (decision) {
    const verdict = decision.new_label ? `${decision.verdict} ${decision.new_label}` : decision.verdict;
    select("#verdict").textContent = `${verdict} by ${decision.reviewer}`;
  }
}

async function showItem(newItem) {
  const id = ++viewId;
  item = newItem;
  document.body.dataset.index = item.index;
  describeItem();
  setState("loading", "Loading…");
  try {
    const [clip, naming] = await Promise.all([
      loadClip(item),
      item.track ? requestJson(`items/${item.index}/track`) : null,
    ]);
    if (id !== viewId) return;
    item.naming = naming;
    describeItem();
    const [start, end] = item.question;
    await player.show(clip, { start: item.decision?.new_start ?? start, end: item.decision?.new_end ?? end });
    if (id !== viewId) return;
    player.drawAddedEvents(item.added);
    setState("ready");
  } catch (error) {
    if (id !== viewId) return;
    if (error.status === 0) return showFailure(error);
    const advice = "Reconnect its drive and reload, or restart with media_root=. Press → to skip it.";
    setState("missing", "This recording cannot be played", `${item.file}: ${error.message}\n${advice}`);
  }
  prefetchClips(id);
}

async function prefetchClips(id) {
  for (const upcomingItem of upcomingItems.slice(0, PREFETCH_COUNT)) {
    if (id !== viewId) return;
    await loadClip(upcomingItem).catch(() => {});
  }
}

function listFilters() {
  return [...new FormData(filters)].filter(([, value]) => value);
}

/** Fetch the items from `position` on. Return null if the page has moved on meanwhile. */
async function fetchQueue(position, overrides = {}) {
  const id = viewId;
  await pendingSaves;
  const parameters = new URLSearchParams({ ...Object.fromEntries(listFilters()), position, ...overrides });
  const result = await requestJson(`queue?${parameters}`);
  if (id !== viewId) return null;
  queue = result;
  showProgress();
  return queue.items;
}

async function loadItems(position, overrides = {}) {
  viewId += 1;
  setState("loading", "Loading…");
  const items = await fetchQueue(position, overrides);
  if (!items) return;
  if (!items.length) return showEnd();
  upcomingItems = overrides.status ? [] : items.slice(1);
  showItem(items[0]);
  if (overrides.status) await refreshUpcomingItems();
}

/** Another tab may have decided some of them. */
async function refreshUpcomingItems() {
  const items = await fetchQueue(item.position + 1);
  if (!items) return;
  upcomingItems = items;
  if (isReady()) prefetchClips(viewId);
}

async function showNextItem() {
  if (!upcomingItems.length) return loadItems(item.position + 1);
  showItem(upcomingItems.shift());
  await refreshUpcomingItems();
}

async function showPreviousItem() {
  const position = (item?.position ?? queue.total) - 1;
  if (position >= 0) await loadItems(position, { status: "all" });
}

/** Run `save` after the earlier changes. A refusal is shown as a message, and any other failure stops the page. */
function enqueueSave(save) {
  pendingSaveCount += 1;
  select("#saving").textContent = "Saving…";
  pendingSaves = pendingSaves.then(async () => {
    try {
      await save();
    } catch (error) {
      if ([400, 404, 409].includes(error.status)) showMessage(`Not saved: ${error.message}`, true);
      else showFailure((saveFailure = error));
    }
    pendingSaveCount -= 1;
    if (!pendingSaveCount) select("#saving").textContent = saveFailure ? "Not saved" : "Saved";
    sessionStorage.setItem(UNDO_STORAGE_KEY, JSON.stringify(undoStack));
  });
  return pendingSaves;
}

function recordChange(changedItem, change) {
  undoStack.push({ ...change, position: changedItem.position, filters: location.search });
}

function addLabel(label) {
  if (session.labels.includes(label)) return;
  session.labels.push(label);
  drawLabelKeys();
}

function decide(verdict, label = "") {
  const decidedItem = item;
  const body = { verdict, label, sampled: queue.sampled, replaces: item.decision?.decision ?? null };
  for (const [index, name] of ["start", "end"].entries()) {
    if (player.bounds[name] !== item.question[index]) body[name] = player.bounds[name];
  }
  enqueueSave(async () => {
    const decision = await requestJson(`items/${decidedItem.index}/decisions`, "POST", body);
    recordChange(decidedItem, { decision: decision.decision });
    showMessage(`${decidedItem.label}: ${decision.verdict} ${decision.new_label}`);
    if (decision.new_label) addLabel(decision.new_label);
  });
  return showNextItem();
}

/** Resolve to the dialog's values, or to null if it is cancelled. */
function askForText(prompt, value, choices, asksForTrack = false) {
  const form = dialog.querySelector("form");
  select("#prompt").textContent = prompt;
  select("#choices").replaceChildren(...choices.map((choice) => new Option(choice, choice)));
  select("#track-choice").hidden = !asksForTrack;
  form.elements.text.value = value;
  dialog.showModal();
  form.elements.text.select();
  return new Promise((resolve) => {
    dialog.onclose = () => dialog.open || resolve(null);
    form.onsubmit = (event) => {
      event.preventDefault();
      resolve({ text: form.elements.text.value.trim(), isOnTrack: form.elements.is_on_track.checked });
      dialog.close();
    };
  });
}

async function relabelByName() {
  const answer = await askForText("What is it?", "", session.labels);
  if (answer?.text && isReady()) await decide("relabelled", answer.text);
}

/** Return an interval as long as the detection, which ends at the playhead if the clip allows. */
function getIntervalAtPlayhead() {
  const duration = item.question[1] - item.question[0];
  const start = Math.max(player.clip.start, player.time - duration);
  return [start, Math.min(player.clip.end, start + duration)];
}

async function addEvent(start, end) {
  const editedItem = item;
  const prompt = `Add an event from ${start.toFixed(2)} to ${end.toFixed(2)} s`;
  const answer = await askForText(prompt, item.label, session.labels, Boolean(item.track));
  if (!answer?.text) return;
  const body = { verdict: "added", start, end, label: answer.text, is_on_track: answer.isOnTrack };
  await enqueueSave(async () => {
    const event = await requestJson(`items/${editedItem.index}/decisions`, "POST", body);
    recordChange(editedItem, { decision: event.decision });
    addLabel(event.label);
    showMessage(`${event.label}: added`);
    for (const otherItem of [editedItem, ...upcomingItems]) {
      if (otherItem.file === editedItem.file) otherItem.added.push(event);
    }
    if (isReady()) player.drawAddedEvents(item.added);
  });
}

function removeEvent(event) {
  return enqueueSave(async () => {
    await requestJson(`decisions/${event.decision}`, "DELETE");
    const changeIndex = undoStack.findIndex((change) => change.decision === event.decision);
    if (changeIndex >= 0) undoStack.splice(changeIndex, 1);
    showMessage(`${event.label}: removed`);
    for (const otherItem of [item, ...upcomingItems].filter(Boolean)) {
      otherItem.added = otherItem.added.filter(({ decision }) => decision !== event.decision);
    }
    if (isReady()) player.drawAddedEvents(item.added);
  });
}

async function nameTrack() {
  const namedItem = item;
  const { individual, suggestion } = item.naming;
  const value = individual || (suggestion === "unknown" ? "" : suggestion);
  const answer = await askForText(`Who is track ${item.track}?`, value, session.individuals);
  if (!answer) return;
  await enqueueSave(async () => {
    const path = `items/${namedItem.index}/track`;
    try {
      const naming = await requestJson(path, "PUT", { individual: answer.text, replaces: individual });
      recordChange(namedItem, { path, body: { individual, replaces: naming.individual } });
      session.individuals = [...new Set([...session.individuals, naming.individual])].filter(Boolean);
      showMessage(`Track ${namedItem.track}: ${naming.individual || "no name"}`);
    } finally {
      namedItem.naming = await requestJson(path);
      if (item) describeItem();
    }
  });
}

async function undoLastChange() {
  let change;
  await enqueueSave(async () => {
    change = undoStack.pop();
    if (!change) return showMessage("There is nothing to undo in this tab.");
    if (change.decision) await requestJson(`decisions/${change.decision}`, "DELETE");
    else await requestJson(change.path, "PUT", change.body);
    showMessage("Undone");
  });
  if (!change || !isConnected()) return;
  applyFilters(new URLSearchParams(change.filters));
  await loadItems(change.position, { status: "all" });
}

function drawLabelKeys() {
  const buttons = session.labels.slice(0, NUMBERED_LABEL_COUNT).map((label, index) => {
    const button = document.createElement("button");
    const key = String(index + 1);
    button.appendChild(document.createElement("kbd")).textContent = button.dataset.key = key;
    button.append(` ${label}`);
    button.title = label;
    actions[key] = [isReady, () => decide("relabelled", label)];
    return button;
  });
  select("#labels").replaceChildren(...buttons);
}

/** Set the controls, and keep them in the address for a reload. */
function applyFilters(parameters) {
  filters.reset();
  for (const [name, value] of parameters) {
    if (filters.elements[name]) filters.elements[name].value = value;
  }
  history.replaceState(null, "", `?${new URLSearchParams(listFilters())}`);
}

async function runAction(key) {
  const [isAvailable, action] = actions[key];
  try {
    if (isAvailable()) await action();
  } catch (error) {
    showFailure(error);
  }
}

function listenForInput() {
  document.addEventListener("keydown", (event) => {
    // On some keyboard layouts, the digits need Shift.
    const key = event.code.match(/^Digit(\d)$/)?.[1] ?? event.key.toLowerCase();
    const isTyping = dialog.open || filters.contains(event.target);
    if (isTyping || event.ctrlKey || event.metaKey || event.altKey || !Object.hasOwn(actions, key)) return;
    event.preventDefault();
    if (!event.repeat) runAction(key);
  });
  select("aside").addEventListener("click", (event) => {
    const button = event.target.closest("[data-key]");
    button?.blur();
    if (button) runAction(button.dataset.key);
  });
  select("#cancel").addEventListener("click", () => dialog.close());
  filters.addEventListener("submit", (event) => event.preventDefault());
  filters.addEventListener("change", (event) => {
    if (event.target.matches("select")) event.target.blur();
    applyFilters(listFilters());
    loadItems(0).catch(showFailure);
  });
  addEventListener("beforeunload", (event) => pendingSaveCount && event.preventDefault());
}

async function openSession() {
  session = await requestJson("session");
  document.title = `${session.prediction}: chimpbench review`;
  select("#destination").textContent = `Saving as ${session.reviewer} in ${session.out}`;
  filters.elements.label.append(...session.classes.map((label) => new Option(label, label)));
  filters.elements.site.append(...session.sites.map((site) => new Option(site, site)));
  select("#site-filter").hidden = !session.sites.length;
  select("#day-filter").hidden = !session.has_dates;
  const initialFilters = Object.entries(session.settings).filter(([, value]) => value);
  applyFilters(location.search ? new URLSearchParams(location.search) : initialFilters);
  drawLabelKeys();
  listenForInput();
  await loadItems(0);
}

openSession().catch(showFailure);
