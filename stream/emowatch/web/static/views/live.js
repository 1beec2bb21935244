// The live conversation list.

import { getJson } from "../api.js";
import { h } from "../dom.js";
import { buildHref, setFilters, state } from "../state.js";
import {
  formatCount,
  formatNumber,
  getRuleOptions,
  renderAge,
  renderAlertBadge,
  renderEmotionLabel,
  renderEmptyState,
  renderExcerpt,
  renderFilterSelect,
  renderFlagBadges,
  renderIcon,
  renderMood,
  renderSparkline,
  renderTags,
  renderTagSelect,
} from "./components.js";
import { renderRowLink, renderRowList } from "./rows.js";

export const REFRESH_INTERVAL_MS = 250;

export const loadData = (query) => getJson("conversations", { ...query, limit: state.limit });

export function renderView(data) {
  const { query } = state.route;
  const isFiltered = Object.keys(query).length > 0;
  return [
    renderTotals(data?.totals),
    h(
      "div.toolbar",
      {},
      h(
        "label.search",
        {},
        renderIcon("search"),
        h("input", {
          id: "search",
          type: "search",
          placeholder: "Search by id or words",
          "aria-label": "Search by id or words",
          maxlength: 600,
          value: query.q ?? "",
          oninput: (event) => setFilters({ q: event.target.value }),
        }),
      ),
      renderTagSelect(),
      renderFilterSelect("emotion", "Emotion", [
        ["", "Any emotion"],
        ...Object.keys(state.session.labels).map((name) => [name, name]),
      ]),
      renderFilterSelect("alert", "Alert", [["", "Alert or not"], ["*", "Any alert"], ...getRuleOptions()]),
      renderFilterSelect("state", "Open or ended", [
        ["", query.q ? "Open or ended" : "Open"],
        ...(query.q ? [["open", "Open"]] : []),
        ["ended", "Ended"],
      ]),
      isFiltered && h("a.button.subtle", { href: buildHref({ query: {} }) }, "Clear"),
      isFiltered && data && h("span.muted", {}, formatCount(data.total, "result")),
    ),
    data &&
      (data.total || state.frozenItems
        ? renderConversationList(data)
        : isFiltered
          ? renderNoMatches()
          : renderNoConversations()),
  ];
}

function renderTotals(totals) {
  const renderTotal = (label, value, className) =>
    h(
      "div",
      {},
      h("dt", {}, label),
      h("dd", { class: value > 0 && className }, totals ? formatNumber(value) : "–"),
    );
  // These totals include ended conversations, which this list omits, so they link to the inbox.
  const renderAlertTotal = (label, severity, className) => {
    const inboxHref = buildHref({ view: "inbox", id: null, query: { severity } });
    return renderTotal(
      [renderIcon(severity), h("a", { href: inboxHref }, label)],
      totals?.new_alerts[severity],
      className,
    );
  };
  return h(
    "dl.totals",
    {},
    renderTotal("Open chats", totals?.open),
    renderTotal("In a bad mood", totals?.unhappy),
    renderAlertTotal("New critical alerts", "critical", "negative"),
    renderAlertTotal("New warnings", "warning", "caution"),
  );
}

const getMaxNewSeverity = (summary) =>
  summary.alerts[0]?.status === "new" ? summary.alerts[0].severity : null;

function renderConversationList({ conversations, total }) {
  return renderRowList({
    label: "Conversations",
    items: conversations,
    total,
    getKey: (summary) => summary.conversation_id,
    isUrgent: (summary) => getMaxNewSeverity(summary) === "critical",
    renderRow: (summary) =>
      renderRowLink(
        summary.conversation_id,
        h("span.severity-marker", { class: getMaxNewSeverity(summary) }),
        h(
          "span.summary",
          {},
          h(
            "span.flex-row",
            {},
            h("bdi.id", {}, summary.conversation_id),
            !summary.open && h("span.tag", {}, "ended"),
            summary.alerts.map(renderAlertBadge),
            renderFlagBadges(summary.flags, summary.alerts),
            renderTags(summary.tags),
          ),
          summary.quote ? renderExcerpt(summary.quote) : h("span.quote", {}, "No longer in this list"),
        ),
        renderEmotionLabel(summary.emotion),
        renderSparkline(summary.moods),
        renderMood(summary.mood),
        renderAge(summary.updated),
      ),
  });
}

const renderNoMatches = () => renderEmptyState("Nothing matches", "Try fewer words, or clear the filters.");

function renderNoConversations() {
  const exampleTurn = JSON.stringify({
    conversation_id: "c-1",
    speaker: "user",
    text: "That is not what I asked for.",
  });
  const authorizationOption = state.session.can_sign_out ? ' -H "Authorization: Bearer $EMOWATCH_TOKEN"' : "";
  return renderEmptyState(
    "No open conversations",
    "Each appears here with its first turn, the most urgent at the top. To try it:",
    h(
      "code",
      {},
      `curl ${new URL("v1/turns", location.href)}${authorizationOption} \\\n  -d '${exampleTurn}'`,
    ),
  );
}
