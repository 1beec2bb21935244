// A list whose row order is frozen while the pointer is over it.

import { h } from "../dom.js";
import { buildHref, requestRedraw, requestRefresh, state } from "../state.js";
import { formatNumber, renderIcon } from "./components.js";

export const renderRowLink = (id, ...children) =>
  h("a", { href: buildHref({ id }), "aria-current": id === state.route.id ? "true" : null }, children);

const MAX_ROWS = 1000;

/**
 * Render `items` with `renderRow`. While the order is frozen, row contents still update and removed items
 * are struck through. A notice counts the items that have newly matched `isUrgent` in that time.
 */
export function renderRowList({ label, items, total, getKey, renderRow, isUrgent = () => false }) {
  const itemsByKey = new Map(items.map((item) => [getKey(item), item]));
  const displayedItems = state.frozenItems ?? items;
  const indexByKey = new Map(displayedItems.map((item, index) => [getKey(item), index]));
  const orderChanged = items.some((item, index) => indexByKey.get(getKey(item)) !== index);
  const newUrgentCount = items.filter((item) => {
    const displayedItem = displayedItems[indexByKey.get(getKey(item))];
    return isUrgent(item) && !(displayedItem && isUrgent(displayedItem));
  }).length;
  const setFrozenItems = (frozenItems) => {
    state.frozenItems = frozenItems;
    requestRedraw();
  };
  const loadMoreRows = () => {
    Object.assign(state, { limit: Math.min(state.limit + 100, MAX_ROWS), frozenItems: null });
    requestRefresh();
  };
  return h(
    "div.rows",
    {},
    h(
      "ul",
      {
        "aria-label": label,
        onpointermove: (event) => state.frozenItems || event.pointerType === "touch" || setFrozenItems(items),
        onpointerleave: () => setFrozenItems(null),
      },
      displayedItems.map((item) => {
        const currentItem = itemsByKey.get(getKey(item));
        return h(
          "li.row",
          { key: getKey(item), class: !currentItem && "removed" },
          renderRow(currentItem ?? { ...item, quote: null }),
        );
      }),
    ),
    total > items.length &&
      h(
        "p.pagination",
        {},
        `${formatNumber(items.length)} of ${formatNumber(total)}`,
        state.limit < MAX_ROWS
          ? h("button", { onclick: loadMoreRows }, "Show more")
          : ". Filter to see the rest.",
      ),
    (orderChanged || newUrgentCount > 0) &&
      h(
        "p.freeze-notice",
        { role: "status", class: newUrgentCount > 0 && "urgent" },
        renderIcon(newUrgentCount ? "critical" : "pause"),
        newUrgentCount
          ? `${newUrgentCount} new critical. Move the pointer off the list to bring ${newUrgentCount > 1 ? "them" : "it"} up`
          : "Order held while you point",
      ),
  );
}
