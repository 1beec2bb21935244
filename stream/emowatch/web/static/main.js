// The entry point: it starts the session, applies URL changes and reloads the displayed data.

import { applyTheme } from "./actions.js";
import { getConversationPath, getJson } from "./api.js";
import { patchChildren } from "./dom.js";
import "./keyboard.js";
import { eventBus, parseRoute, requestRedraw, setState, state } from "./state.js";
import { connectStream, requestNotificationLock } from "./stream.js";
import * as corrections from "./views/corrections.js";
import { renderLayout } from "./views/layout.js";
import * as inbox from "./views/inbox.js";
import * as live from "./views/live.js";
import * as trends from "./views/trends.js";

const VIEWS = { live, inbox, trends, corrections };

/**
 * Return a function that schedules `task`. Runs never overlap, and each starts at least `getIntervalMs()`
 * after the previous one finished, unless the function is called with `immediate`.
 */
function throttleTask(task, getIntervalMs) {
  let running = false,
    pendingRequest = null,
    timer = null,
    finishedAt = -Infinity;
  async function runTask() {
    running = true;
    pendingRequest = timer = null;
    if (state.session && !document.hidden) await task();
    running = false;
    finishedAt = performance.now();
    if (pendingRequest) scheduleTask(pendingRequest === "immediate");
  }
  function scheduleTask(immediate = false) {
    if (running) return void (pendingRequest = immediate ? "immediate" : (pendingRequest ?? "throttled"));
    clearTimeout(timer);
    timer = setTimeout(runTask, immediate ? 0 : finishedAt + getIntervalMs() - performance.now());
  }
  return scheduleTask;
}

const getViewKey = ({ view, query }) => JSON.stringify([view, query]);

const loadView = throttleTask(
  async () => {
    const route = state.route;
    const stateChanges = await VIEWS[route.view].loadData(route.query).then(
      (data) => ({ data, error: null }),
      (error) => ({ error: error.message }),
    );
    if (getViewKey(route) === getViewKey(state.route)) setState(stateChanges);
  },
  () => VIEWS[state.route.view].REFRESH_INTERVAL_MS,
);

const loadFilters = throttleTask(
  () =>
    getJson("filters").then(
      (filters) => setState({ filters }),
      () => {},
    ),
  () => 3000,
);

const loadConversation = throttleTask(
  async () => {
    const { id } = state.route;
    if (!id) return;
    const stateChanges = await getJson(getConversationPath(id), { last: state.turnLimit }).then(
      (conversation) => ({ conversation, conversationError: null }),
      (error) => ({ conversationError: error, ...(error.status === 404 && { conversation: null }) }),
    );
    if (id === state.route.id) setState(stateChanges);
  },
  () => 200,
);

function applyRoute() {
  const previousRoute = state.route,
    route = (state.route = parseRoute());
  if (route.view !== previousRoute?.view) state.data = null;
  if (!previousRoute || getViewKey(route) !== getViewKey(previousRoute)) {
    Object.assign(state, { limit: 50, frozenItems: null, error: null });
    loadView(true);
  }
  if (route.id !== previousRoute?.id) {
    Object.assign(state, { conversation: null, conversationError: null, turnLimit: 200, note: "" });
    state.revealedPositions = new Set();
    loadConversation(true);
  }
  requestRedraw();
}

function findMostSevereEvidence(transcript) {
  const findLatest = (severity) =>
    [...transcript.querySelectorAll(`.turn:has(.evidence.${severity})`)].at(-1);
  return findLatest("critical") ?? findLatest("warning");
}

function renderPage() {
  const focusedElement = document.activeElement;
  const previousTranscript = document.querySelector(".transcript");
  const wasScrolledToEnd =
    previousTranscript &&
    previousTranscript.scrollHeight - previousTranscript.scrollTop - previousTranscript.clientHeight < 40;
  patchChildren(document.getElementById("app"), [renderLayout(VIEWS[state.route.view])]);
  // An element loses the focus when it is moved in the DOM.
  if (focusedElement !== document.activeElement && focusedElement.isConnected)
    focusedElement.focus({ preventScroll: true });
  const transcript = document.querySelector(".transcript");
  const isNewTranscript = transcript && transcript !== previousTranscript;
  // Scroll to new turns, except while the pointer is over a label menu.
  if (isNewTranscript || (wasScrolledToEnd && transcript && !transcript.querySelector(".label:hover"))) {
    transcript.scrollTop = transcript.scrollHeight;
  }
  if (isNewTranscript) findMostSevereEvidence(transcript)?.scrollIntoView({ block: "nearest" });
  document.querySelector("dialog:not([open])")?.showModal();
  const newAlertCount = state.status?.new_alerts;
  document.title = `${state.disconnectedSince ? "(offline) " : newAlertCount ? `(${newAlertCount}) ` : ""}emowatch`;
}

async function startSession() {
  try {
    setState({ session: await getJson("session"), signInRequired: false, error: null });
    connectStream();
    requestNotificationLock();
  } catch (error) {
    if (error.status === 401) return;
    setState({ error: error.message });
    setTimeout(startSession, 2000);
  }
}

let renderScheduled = false;
eventBus.addEventListener("redraw", () => {
  if (renderScheduled) return;
  renderScheduled = true;
  queueMicrotask(() => {
    renderScheduled = false;
    renderPage();
  });
});
eventBus.addEventListener("refresh", () =>
  [loadView, loadConversation, loadFilters].forEach((load) => load(true)),
);
eventBus.addEventListener("change", ({ detail: ids }) => {
  loadView();
  loadFilters();
  if (ids.includes(state.route.id)) loadConversation();
});
eventBus.addEventListener("signedin", startSession);
addEventListener("hashchange", applyRoute);

applyTheme();
applyRoute();
startSession();
