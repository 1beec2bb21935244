// The alert inbox view.

import { reviewAlerts } from "../actions.js";
import { getJson } from "../api.js";
import { h } from "../dom.js";
import { buildHref, state } from "../state.js";
import {
  formatNumber,
  getRuleOptions,
  renderAge,
  renderAlertBadge,
  renderEmptyState,
  renderExcerpt,
  renderFilterSelect,
  renderFlagBadges,
  renderTags,
  renderTagSelect,
} from "./components.js";
import { renderRowLink, renderRowList } from "./rows.js";

export const REFRESH_INTERVAL_MS = 250;

const STATUS_LABELS = { new: "New", acknowledged: "Acknowledged", closed: "Closed", false: "False" };
const EMPTY_MESSAGES = {
  new: [
    "Nothing is waiting",
    "A new alert stays here until somebody reviews it, even if the customer calms down.",
  ],
  acknowledged: ["No acknowledged alerts", "Acknowledge an alert to tell the team that you have it."],
  closed: ["No closed alerts", "Close an alert when it has been dealt with."],
  false: [
    "No false alerts",
    "Mark an alert as false when it should not have fired. Trends counts these for each rule.",
  ],
};
const RESOLUTION_LABELS = {
  recovered: "calmed down since",
  handover: "handed over",
  ended: "chat ended",
  rule_removed: "rule removed",
};

const getSelectedStatus = (query) =>
  Object.hasOwn(STATUS_LABELS, query.status ?? "") ? query.status : "new";

export const loadData = (query) =>
  getJson("alerts", { ...query, status: getSelectedStatus(query), limit: state.limit });

export function renderView(data) {
  const { query } = state.route;
  const status = getSelectedStatus(query);
  const isFiltered = query.tag || query.rule || query.severity;
  return [
    h(
      "div.toolbar",
      {},
      h(
        "nav.segments",
        { "aria-label": "Review status" },
        Object.entries(STATUS_LABELS).map(([name, title]) =>
          h(
            "a",
            {
              href: buildHref({ query: { ...query, status: name } }),
              "aria-current": name === status ? "true" : null,
            },
            title,
            data && h("span.muted", {}, formatNumber(data.by_status[name])),
          ),
        ),
      ),
      h("span.spacer"),
      renderFilterSelect("severity", "Severity", [
        ["", "Any severity"],
        ...["critical", "warning", "info"].map((name) => [name, name]),
      ]),
      renderFilterSelect("rule", "Rule", [["", "Any rule"], ...getRuleOptions()]),
      renderTagSelect(),
    ),
    data &&
      (data.total || state.frozenItems
        ? renderAlertList(data)
        : renderEmptyState(
            ...(isFiltered ? ["Nothing matches", "Try other filters."] : EMPTY_MESSAGES[status]),
          )),
  ];
}

function renderAlertList({ alerts, total }) {
  return renderRowList({
    label: "Alerts",
    items: alerts,
    total,
    getKey: (alert) => alert.id,
    isUrgent: (alert) => alert.status === "new" && alert.severity === "critical",
    renderRow: (alert) => [
      renderRowLink(
        alert.conversation_id,
        h("span.severity-marker", { class: alert.status === "new" && alert.severity }),
        h(
          "span.summary",
          {},
          h(
            "span.flex-row",
            {},
            h("bdi.id", {}, alert.conversation_id),
            renderAlertBadge(alert),
            renderFlagBadges(alert.quote?.flags ?? [], [alert]),
            renderResolution(alert),
            renderTags(alert.tags),
          ),
          alert.quote ? renderExcerpt(alert.quote) : h("span.quote", {}, alert.description),
        ),
        alert.reviews.length > 0 && renderLastReview(alert.reviews.at(-1)),
        renderAge(alert.raised),
      ),
      renderReviewActions(alert),
    ],
  });
}

const renderLastReview = ({ name, note }) =>
  h("span.reviewer", { title: note }, h("bdi", {}, name), h("bdi.muted", {}, note));

export const renderResolution = (alert) =>
  alert.resolved && h("span.muted", {}, RESOLUTION_LABELS[alert.resolved]);

export function renderReviewActions(alert) {
  // Ignore the second click of a double click, which would hit the button that replaces this one.
  const renderButton = (status, title, className) =>
    h(
      "button.small",
      {
        key: status,
        class: className,
        onclick: (event) => event.detail > 1 || reviewAlerts([alert], status),
      },
      title,
    );
  const isPending = ["new", "acknowledged"].includes(alert.status);
  return h(
    "span.review-actions",
    { role: "group", "aria-label": `Review of ${alert.rule}` },
    alert.status === "new"
      ? renderButton("acknowledged", "Acknowledge")
      : renderButton("new", "Reopen", "subtle"),
    isPending && [renderButton("closed", "Close", "subtle"), renderButton("false", "False", "subtle")],
  );
}
