// The conversation panel: metadata, alerts, transcript and slots.

import {
  copyLink,
  correctTurn,
  eraseConversation,
  getReviewableAlerts,
  revealTurns,
  reviewAlerts,
} from "../actions.js";
import { h } from "../dom.js";
import { buildHref, requestRefresh, setState, state } from "../state.js";
import { renderFlags } from "./flags.js";
import { renderResolution, renderReviewActions } from "./inbox.js";
import {
  formatCount,
  formatDateTime,
  formatIdentifier,
  formatPercent,
  formatRole,
  formatTime,
  getEmotionClass,
  renderAge,
  renderAlertBadge,
  renderEmotionLabel,
  renderEmptyState,
  renderIcon,
  renderIconButton,
  renderMood,
} from "./components.js";

const MAX_TURNS = 20000;
const TREND_LABELS = { rising: "↗ rising", steady: "→ steady", falling: "↘ falling" };
const ELICITOR_LABELS = { operator: "the operator", user: "the user", event: "an event" };
const REVIEW_LABELS = {
  new: "Reopened",
  acknowledged: "Acknowledged",
  closed: "Closed",
  false: "Marked false",
};

export function renderConversation() {
  const { conversation, conversationError: error, route } = state;
  return h(
    "aside.conversation",
    { key: route.id, "aria-label": "Conversation" },
    h(
      "header",
      {},
      h("h2", { title: route.id }, h("bdi", {}, route.id)),
      conversation && h("span.tag", {}, conversation.open ? "open" : "ended"),
      h("span.spacer"),
      conversation?.chat_url &&
        h(
          "a.button.small",
          { href: conversation.chat_url, target: "_blank", rel: "noreferrer" },
          "Open the chat",
          renderIcon("external"),
        ),
      conversation && renderIconButton("link", "Copy a link to it", () => copyLink(route.id)),
      renderIconButton("trash", "Erase it", () => eraseConversation(route.id)),
      h(
        "a.button.subtle.square",
        { href: buildHref({ id: null }), title: "Back to the list", "aria-label": "Back to the list" },
        renderIcon("close"),
      ),
    ),
    conversation && error && h("p.banner", { role: "alert" }, `It could not be refreshed: ${error.message}.`),
    conversation && [
      renderMetadata(conversation),
      conversation.alerts.length > 0 && renderAlerts(conversation),
      renderTranscript(conversation),
      renderSlots(conversation),
    ],
    !conversation &&
      error &&
      (error.status === 404
        ? renderEmptyState("No such conversation", "It may have expired, or been erased.")
        : renderEmptyState("It can't be shown", error.message)),
  );
}

function renderMetadata(conversation) {
  const renderField = (name, ...value) => h("div", {}, h("dt", {}, name), h("dd", {}, value));
  return h(
    "dl.metadata",
    {},
    renderField(
      "mood",
      renderMood(conversation.mood),
      conversation.open && ` ${TREND_LABELS[conversation.trend]}`,
    ),
    Object.entries(conversation.tags).map(([name, value]) =>
      renderField(name, h("bdi", { title: value }, value)),
    ),
    renderField("kept until", formatDateTime(conversation.expires)),
  );
}

const SEVERITIES = ["critical", "warning", "info"];

function renderAlerts(conversation) {
  // Sort by severity and not by status, so that reviewing an alert does not move it under the pointer.
  const sortedAlerts = conversation.alerts
    .toReversed()
    .sort((a, b) => SEVERITIES.indexOf(a.severity) - SEVERITIES.indexOf(b.severity));
  const newAlerts = getReviewableAlerts("acknowledged");
  return h(
    "section.alerts",
    { "aria-label": "Its alerts" },
    h(
      "ul",
      {},
      sortedAlerts.map((alert) =>
        h(
          "li",
          { key: alert.id },
          h(
            "div.flex-row",
            {},
            renderAlertBadge(alert),
            h("span.description", { title: alert.description }, alert.description),
            renderResolution(alert),
            renderReviewActions(alert),
          ),
          alert.reviews.map(({ status, name, note, time }) =>
            h(
              "p.review",
              {},
              `${REVIEW_LABELS[status]} by `,
              h("bdi", {}, name),
              ", ",
              renderAge(time, " ago"),
              note && [": ", h("q", {}, note)],
            ),
          ),
        ),
      ),
    ),
    h(
      "div.flex-row",
      {},
      h("input", {
        id: "note",
        placeholder: "A note, saved with your next review",
        "aria-label": "Note",
        maxlength: 2000,
        value: state.note,
        oninput: (event) => setState({ note: event.target.value }),
      }),
      newAlerts.length > 1 &&
        h(
          "button.primary",
          { onclick: () => reviewAlerts(newAlerts, "acknowledged") },
          `Acknowledge all ${newAlerts.length}`,
        ),
    ),
  );
}

function renderTranscript(conversation) {
  const alertsById = new Map(conversation.alerts.map((alert) => [alert.id, alert]));
  const loadEarlierTurns = () => {
    state.turnLimit = Math.min(state.turnLimit * 4, MAX_TURNS);
    requestRefresh();
  };
  return h(
    "ol.transcript",
    { tabindex: 0, "aria-label": "Transcript" },
    conversation.earlier > 0 &&
      state.turnLimit < MAX_TURNS &&
      h(
        "li.pagination",
        {},
        formatCount(conversation.earlier, "earlier turn"),
        h("button.small", { onclick: loadEarlierTurns }, "Show more"),
      ),
    conversation.turns.map((turn, index) => [
      turn.first &&
        index > 0 &&
        h(
          "li.restart-marker",
          { key: `start ${turn.position}` },
          `Started afresh, ${formatDateTime(turn.timestamp)}`,
        ),
      renderTurn(
        conversation,
        turn,
        turn.evidence_for.map((id) => alertsById.get(id)),
      ),
    ]),
  );
}

/** Render `turn`. `alerts` are the alerts that cite it as evidence. */
function renderTurn(conversation, turn, alerts) {
  const isBlurred = turn.abusive && !state.revealedPositions.has(turn.position);
  const maxSeverity = SEVERITIES.find((severity) => alerts.some((alert) => alert.severity === severity));
  const rules = [...new Set(alerts.map((alert) => formatIdentifier(alert.rule)))];
  const isUserTurn = turn.speaker === "user";
  return h(
    "li.turn",
    { key: turn.position, class: turn.speaker },
    h(
      "div.turn-header",
      {},
      h("b", {}, isUserTurn ? "Customer" : formatRole(turn.role)),
      h(
        "time",
        { datetime: turn.timestamp, title: formatDateTime(turn.timestamp) },
        formatTime(turn.timestamp),
      ),
      maxSeverity &&
        h("span.evidence", { class: maxSeverity }, renderIcon(maxSeverity), `Evidence: ${rules.join(", ")}`),
    ),
    h(
      "div.bubble",
      { class: [maxSeverity, isBlurred && "concealed"].filter(Boolean).join(" ") },
      h(
        "p",
        { dir: "auto", class: isBlurred && "blurred", "aria-hidden": isBlurred },
        turn.text || h("i.muted", {}, "No text"),
      ),
      isBlurred &&
        h(
          "button.small",
          { onclick: () => revealTurns([turn.position]) },
          renderIcon("eye"),
          "Show abusive text",
        ),
    ),
    h(
      "div.turn-annotations",
      {},
      isUserTurn ? renderEmotion(conversation, turn) : renderForecast(turn),
      renderFlags(conversation.conversation_id, turn),
      turn.state &&
        h(
          "span.slot-change",
          { title: formatSlots(turn.state) },
          `slots: ${formatSlots(turn.state) || "none"}`,
        ),
    ),
  );
}

function renderEmotion(conversation, turn) {
  const { correction, emotion, confidence, elicitor } = turn;
  const id = conversation.conversation_id;
  const renderOption = (label) => {
    const isPressed = label === correction?.label;
    const onclick = (event) => {
      if (event.detail) event.target.blur(); // After a mouse click, the menu closes when the pointer leaves.
      correctTurn(id, turn, { label: isPressed ? null : label });
    };
    const title = isPressed ? "Withdraw this correction" : `Label it ${label}`;
    return h("button", { class: getEmotionClass(label), "aria-pressed": isPressed, title, onclick }, label);
  };
  return [
    h(
      "span.label",
      {},
      h(
        "button",
        { title: "Correct this label" },
        renderEmotionLabel(correction?.label ?? emotion),
        renderIcon("pencil"),
      ),
      h(
        "span.options",
        { role: "group", "aria-label": "Correct the label" },
        Object.keys(state.session.labels).map(renderOption),
      ),
    ),
    correction?.label
      ? h(
          "span",
          {},
          "set by ",
          h("bdi", {}, correction.name),
          emotion && `; the model said ${emotion}, ${formatPercent(confidence)}`,
        )
      : emotion && h("span", {}, `${formatPercent(confidence)} sure`),
    // The elicitor is uninformative for a neutral turn.
    Object.hasOwn(ELICITOR_LABELS, elicitor ?? "") &&
      emotion !== "neutral" &&
      h("span", {}, `caused by ${ELICITOR_LABELS[elicitor]}`),
  ];
}

function renderForecast({ risk }) {
  if (risk === null) return null;
  return h(
    "span.forecast",
    { class: risk >= 0.5 && "caution", title: "The forecast, made before the customer answered" },
    h(
      "svg",
      { viewBox: "0 0 32 4", "aria-hidden": true },
      h("rect.track", { width: 32, height: 4, rx: 2 }),
      h("rect", { width: risk * 32, height: 4, rx: 2 }),
    ),
    `${formatPercent(risk)} risk of an unhappy answer`,
  );
}

const formatSlotValue = (value) => (typeof value === "string" ? value : JSON.stringify(value));
const formatSlots = (slots) =>
  Object.entries(slots)
    .map(([name, value]) => `${name} = ${formatSlotValue(value)}`)
    .join(", ");

function renderSlots(conversation) {
  const filledSlots = Object.entries(conversation.state);
  return (
    filledSlots.length > 0 &&
    h(
      "footer.slots",
      {},
      h("h3", {}, "The bot's slots"),
      h(
        "dl",
        {},
        filledSlots.map(([name, value]) =>
          h("div", {}, h("dt", {}, name), h("dd", {}, h("bdi", {}, formatSlotValue(value)))),
        ),
      ),
    )
  );
}
