// The trends view: the current period compared with the previous one.

import { buildUrl, getJson } from "../api.js";
import { h } from "../dom.js";
import { buildHref, state } from "../state.js";
import { renderDailyBarChart } from "./chart.js";
import {
  formatDuration,
  formatIdentifier,
  formatNumber,
  formatPercent,
  formatRole,
  getEmotionClass,
  renderEmotionLabel,
  renderEmptyState,
  renderFilterSelect,
  renderIcon,
} from "./components.js";

export const REFRESH_INTERVAL_MS = 5000;

export async function loadData({ days, by, value }) {
  const isRoleSelected = by === "role" && ["bot", "agent"].includes(value);
  const replyFilter = isRoleSelected ? { role: value } : { tag: by && value && `${by}=${value}` };
  const repliesRequest = getJson("replies", { ...replyFilter, limit: 6 });
  const [trends, replies] = await Promise.all([getJson("trends", { days, by, value }), repliesRequest]);
  const tag = by ?? trends.tags.find((name) => !["language", "role"].includes(name)) ?? trends.tags[0];
  const { by_value } = by || !tag ? trends : await getJson("trends", { days, by: tag });
  return { ...trends, by_value, by: tag, replies };
}

const computeRatio = (numerator, denominator) => (denominator ? numerator / denominator : null);
const countUnhappyTurns = ({ emotions }) =>
  Object.entries(emotions).reduce(
    (sum, [name, turnCount]) => sum + (state.session.labels[name] < 0 ? turnCount : 0),
    0,
  );
const formatWaitTime = (seconds) =>
  seconds >= 60 && seconds < 600 ? `${(seconds / 60).toFixed(1)} min` : formatDuration(seconds);
const formatPercentagePoints = (difference) => `${(difference * 100).toFixed(1)} pts`;
const formatPrecisePercent = (value) => formatPercent(value, 1);

// The measures. A change is coloured only if `lowerIsBetter` is set.
const USER_TURNS = {
  title: "Customer turns",
  getValue: (statistics) => statistics.user_turns,
  formatValue: formatNumber,
};
const UNSUPPORTED_TURNS = {
  title: "Unsupported language",
  getValue: (statistics) => statistics.unsupported_language,
  formatValue: formatNumber,
};
const UNHAPPY_RATIO = {
  title: "Unhappy turns",
  getValue: (statistics) => computeRatio(countUnhappyTurns(statistics), statistics.user_turns),
  formatValue: formatPrecisePercent,
  formatDifference: formatPercentagePoints,
  lowerIsBetter: true,
};
const ALERTS = {
  title: "Alerts",
  getValue: (statistics) => statistics.alerts,
  formatValue: formatNumber,
  lowerIsBetter: true,
};
const FALSE_ALERTS = {
  title: "False alerts",
  getValue: (statistics) => statistics.false_alerts,
  formatValue: formatNumber,
  lowerIsBetter: true,
};
const TIME_TO_ACKNOWLEDGE = {
  title: "Time to acknowledge",
  getValue: (statistics) => statistics.seconds_to_acknowledge,
  formatValue: formatWaitTime,
  lowerIsBetter: true,
};
const MEASURES = [USER_TURNS, UNHAPPY_RATIO, ALERTS, FALSE_ALERTS, TIME_TO_ACKNOWLEDGE, UNSUPPORTED_TURNS];

const hasAnyCount = ({ user_turns, alerts, unsupported_language }) =>
  user_turns + alerts + unsupported_language > 0;

function formatMeasure(measure, { current }) {
  const value = measure.getValue(current);
  return value === null ? "–" : measure.formatValue(value);
}

function renderChange(
  { getValue, formatValue, formatDifference = formatValue, lowerIsBetter },
  { current, previous },
) {
  const [currentValue, previousValue] = [getValue(current), getValue(previous)];
  if (currentValue === null || previousValue === null || !hasAnyCount(previous)) return h("span.change");
  const difference = formatDifference(Math.abs(currentValue - previousValue));
  if (difference === formatDifference(0)) return h("span.change", {}, "same");
  const className = lowerIsBetter && (currentValue > previousValue ? "negative" : "positive");
  return h(
    "span.change",
    { class: className, title: `Before: ${formatValue(previousValue)}` },
    `${currentValue > previousValue ? "▲" : "▼"} ${difference}`,
  );
}

const renderCard = (title, subtitle, ...body) =>
  h("section.card", {}, h("header", {}, h("h2", {}, title), subtitle), body);
const renderMutedText = (text) => h("span.muted", {}, text);

/** Render `rows`. Each of `headings` is a string, or a measure whose cells end with a change indicator. */
function renderTable(headings, rows) {
  return h(
    "table",
    {},
    h(
      "thead",
      {},
      h(
        "tr",
        {},
        headings.map((heading) =>
          h("th", { scope: "col", class: heading.title && "compared" }, heading.title ?? heading),
        ),
      ),
    ),
    h(
      "tbody",
      {},
      rows.map(([rowHeader, ...cells]) =>
        h(
          "tr",
          {},
          h("th", { scope: "row" }, rowHeader),
          cells.map((cell) => h("td", {}, cell)),
        ),
      ),
    ),
  );
}

function renderComparisonTable(heading, measures, items, renderName) {
  const rows = items.map((item) => [
    renderName(item),
    ...measures.map((measure) => [formatMeasure(measure, item), renderChange(measure, item)]),
  ]);
  return renderTable([heading, ...measures], rows);
}

export function renderView(data) {
  if (!data) return null;
  const { query } = state.route;
  const days = data.days.length / 2;
  const periods = [
    ["", "This week against last"],
    ["30", "30 days against the 30 before"],
    ["90", "90 days against the 90 before"],
    ["182", "Half a year against the one before"],
  ];
  const hasCounts = [data.current, data.previous].some(hasAnyCount);
  return [
    h(
      "div.toolbar",
      {},
      renderFilterSelect("days", "Period", periods),
      data.by &&
        renderFilterSelect(
          "by",
          "Break down by",
          data.tags.map((tag) => [tag === data.by && !query.by ? "" : tag, `By ${tag}`]),
          { value: "" },
        ),
      query.value &&
        h(
          "a.button.selected",
          { href: buildHref({ query: { ...query, value: "" } }), title: "Show all" },
          `Only ${query.value}`,
          renderIcon("close"),
        ),
      renderMutedText(`The last ${days} days, today included, in UTC`),
      h("span.spacer"),
      h("a.button", { href: buildUrl("trends.csv", { days }), download: "" }, renderIcon("download"), "CSV"),
      data.by &&
        h(
          "a.button",
          { href: buildUrl("trends.csv", { days, by: data.by }), download: "" },
          renderIcon("download"),
          `CSV by ${data.by}`,
        ),
    ),
    hasCounts
      ? renderReport(data)
      : renderEmptyState(
          "Nothing counted in this period",
          "Trends fill in as turns arrive. They hold no text, and are kept for 13 months.",
        ),
  ];
}

function renderReport(data) {
  const renderValueLink = ({ name }) =>
    h(
      "a",
      { href: buildHref({ query: { ...state.route.query, by: data.by, value: name } }) },
      h("bdi", {}, name),
    );
  const renderChart = (measure, formatValue, minAxisMax) =>
    renderDailyBarChart({
      title: `${measure.title} by day`,
      days: data.days,
      getValue: measure.getValue,
      formatValue,
      minAxisMax,
    });
  return h(
    "div.report",
    { tabindex: 0 },
    h(
      "dl.statistics",
      {},
      MEASURES.map((measure) =>
        h(
          "div.card",
          {},
          h("dt", {}, measure.title),
          h("dd", {}, h("b", {}, formatMeasure(measure, data)), renderChange(measure, data)),
        ),
      ),
    ),
    renderCard(
      "Unhappy turns",
      renderMutedText("as a share of each day's turns"),
      renderChart(UNHAPPY_RATIO, formatPercent, 0.02),
    ),
    renderCard("Alerts", renderMutedText("each day"), renderChart(ALERTS, formatNumber, 2)),
    renderCard("Emotion mix", renderMutedText("as the model read it"), renderEmotionMix(data)),
    renderCard(
      "Replies that upset customers",
      renderMutedText(`in transcripts up to ${formatDuration(state.session.retention)} old`),
      renderReplies(data.replies),
    ),
    data.by &&
      renderCard(
        `By ${data.by}`,
        null,
        renderComparisonTable(data.by, MEASURES, data.by_value, renderValueLink),
      ),
    data.by_rule.length > 0 &&
      renderCard(
        "By rule",
        null,
        renderComparisonTable("rule", [ALERTS, FALSE_ALERTS, TIME_TO_ACKNOWLEDGE], data.by_rule, ({ name }) =>
          formatIdentifier(name),
        ),
      ),
  );
}

function renderEmotionMix(data) {
  const names = new Set([...Object.keys(state.session.labels), ...Object.keys(data.current.emotions)]);
  const renderCells = (name) => {
    const measure = {
      getValue: (statistics) => computeRatio(statistics.emotions[name] ?? 0, statistics.user_turns),
      formatValue: formatPrecisePercent,
      formatDifference: formatPercentagePoints,
    };
    const bar = h(
      "svg.ratio-bar",
      { class: getEmotionClass(name), "aria-hidden": true },
      h("rect.track", { width: "100%", height: "100%", rx: 3 }),
      h("rect", { width: formatPercent(measure.getValue(data.current) ?? 0, 1), height: "100%", rx: 3 }),
    );
    return [
      renderEmotionLabel(name),
      bar,
      formatNumber(data.current.emotions[name] ?? 0),
      [formatMeasure(measure, data), renderChange(measure, data)],
    ];
  };
  return renderTable(["emotion", "", "Turns", { title: "Share" }], [...names].map(renderCells));
}

function renderReplies(replies) {
  if (!replies.length) return h("p.no-results", {}, "No reply was followed by an upset turn.");
  const renderCells = ({ text, role, upset, answered, conversation_id }) => [
    h("a.reply", { href: buildHref({ id: conversation_id }), title: text }, h("bdi", {}, text)),
    formatRole(role),
    formatNumber(upset),
    `${formatPercent(upset / answered)} of ${formatNumber(answered)}`,
  ];
  return renderTable(["reply", "From", "Upset", "Of its answers"], replies.map(renderCells));
}
