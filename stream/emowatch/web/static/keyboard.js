// Keyboard shortcuts.

import { getReviewableAlerts, openDialog, revealTurns, reviewAlerts } from "./actions.js";
import { buildHref, state } from "./state.js";

export const SHORTCUTS = [
  ["j k", "Open the next or the previous row"],
  ["a", "Acknowledge the conversation's alerts"],
  ["c", "Close them"],
  ["f", "Mark them as false"],
  ["n", "Write a note"],
  ["s", "Show its blurred text"],
  ["l", "Correct its last label, with Tab and Enter"],
  ["/", "Search"],
  ["1 2 3 4", "Live, Inbox, Trends, Corrections"],
  ["Esc", "Leave a field, or the conversation"],
  ["?", "This list"],
];

let rowIndex = -1;

/** Open the row at `offset` from the selected one. If that row was removed, its successor has its index. */
function moveSelection(offset) {
  const links = [...document.querySelectorAll(".row > a")];
  const focusedIndex = links.indexOf(document.activeElement);
  const currentIndex = focusedIndex >= 0 ? focusedIndex : links.findIndex((link) => link.ariaCurrent);
  const nextIndex =
    currentIndex >= 0 ? currentIndex + offset : state.route.id ? rowIndex + Math.min(offset, 0) : 0;
  rowIndex = Math.max(0, Math.min(nextIndex, links.length - 1));
  links[rowIndex]?.focus();
  links[rowIndex]?.click();
}

const createViewHandler = (view) => () => (location.hash = buildHref({ view, id: null, query: {} }));
const createFocusHandler = (selector) => () => [...document.querySelectorAll(selector)].at(-1)?.focus();
const createReviewHandler = (status) => () => reviewAlerts(getReviewableAlerts(status), status);

const KEY_HANDLERS = {
  j: () => moveSelection(1),
  k: () => moveSelection(-1),
  a: createReviewHandler("acknowledged"),
  c: createReviewHandler("closed"),
  f: createReviewHandler("false"),
  n: createFocusHandler("#note"),
  s: () => revealTurns(state.conversation?.turns.map((turn) => turn.position) ?? []),
  l: createFocusHandler(".label > button"),
  "/": createFocusHandler("#search"),
  1: createViewHandler("live"),
  2: createViewHandler("inbox"),
  3: createViewHandler("trends"),
  4: createViewHandler("corrections"),
  "?": () => openDialog("keys"),
  Escape: () => (location.hash = buildHref({ id: null })),
};

addEventListener("keydown", (event) => {
  if (!state.session || state.dialog || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("input, select") || (event.key === "Escape" && event.target.closest(".label"))) {
    if (event.key === "Escape") event.target.blur();
  } else if (Object.hasOwn(KEY_HANDLERS, event.key) && !(event.repeat && "acf".includes(event.key))) {
    event.preventDefault();
    KEY_HANDLERS[event.key]();
  }
});
