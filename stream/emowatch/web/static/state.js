// The application state. Call `requestRedraw` after changing it directly.

export const state = {
  /** The view, the open conversation and the filters, parsed from the URL fragment. */
  route: null,
  session: null,
  signInRequired: false,
  status: null,
  /** The time of the last status event while the event stream is disconnected; otherwise null. */
  disconnectedSince: null,
  /** The current view's data, and the error message of its last failed load. */
  data: null,
  error: null,
  filters: { tags: {}, rules: [] },
  limit: 50,
  /** While the pointer is over the list, a snapshot of the items from when it entered. */
  frozenItems: null,
  conversation: null,
  conversationError: null,
  turnLimit: 200,
  revealedPositions: new Set(),
  note: "",
  dialog: null,
  toast: null,
};

export const preferences = {
  get: (name) => localStorage.getItem(`emowatch.${name}`),
  set: (name, value) => localStorage.setItem(`emowatch.${name}`, value),
};

export const eventBus = new EventTarget();
export const requestRedraw = () => eventBus.dispatchEvent(new Event("redraw"));
export const requestRefresh = () => eventBus.dispatchEvent(new Event("refresh"));

export function setState(changes) {
  Object.assign(state, changes);
  requestRedraw();
}

/** Return the view, the conversation id and the query in the URL fragment. */
export function parseRoute() {
  const [path, query] = location.hash.replace(/^#\/?/, "").split("?");
  const [firstSegment, ...idSegments] = path.split("/");
  const view = ["inbox", "trends", "corrections"].includes(firstSegment) ? firstSegment : "live";
  let id = idSegments.join("/");
  try {
    id = decodeURIComponent(id);
  } catch {
    // A truncated link may have invalid percent-encoding. Use the id without decoding it.
  }
  return { view, id: id || null, query: Object.fromEntries(new URLSearchParams(query)) };
}

/** Return the URL fragment of the current route with `changes` applied. */
export function buildHref(changes) {
  const { view, id, query } = { ...state.route, ...changes };
  const search = String(new URLSearchParams(Object.entries(query).filter(([, value]) => value)));
  const path = view === "live" ? (id ? "conversations" : "") : view;
  return `#/${path}${id ? `/${encodeURIComponent(id)}` : ""}${search && `?${search}`}`;
}

/** Merge `changes` into the route's query without adding a history entry. */
export function setFilters(changes) {
  history.replaceState(null, "", buildHref({ query: { ...state.route.query, ...changes } }));
  dispatchEvent(new Event("hashchange"));
}
