// Formatters and components that several views share. No component conveys information by colour alone.

import { h } from "../dom.js";
import { setFilters, state } from "../state.js";

const ICON_PATHS = {
  critical: "M5.5 1.5h5l4 4v5l-4 4h-5l-4-4v-5zM8 4.8v3.7M8 11v.2",
  warning: "M8 2l6.5 11.5h-13zM8 6.5v3M8 11.5v.1",
  info: "M8 1.8a6.2 6.2 0 100 12.4A6.2 6.2 0 008 1.8zM8 7.5V11M8 5v.1",
  check: "M3 8.5l3.2 3.2L13 4.8",
  close: "M4 4l8 8M12 4l-8 8",
  search: "M7 2.5a4.5 4.5 0 100 9 4.5 4.5 0 000-9zM10.5 10.5l3 3",
  bell: "M4 7a4 4 0 018 0v2.5l1.2 2H2.8L4 9.5zM6.5 13.8h3",
  theme: "M13.5 9.5A5.8 5.8 0 016.5 2.5a5.8 5.8 0 107 7z",
  keyboard: "M2 4h12v8H2zM4.5 6.7h.1M7 6.7h.1M9.3 6.7h.1M11.5 6.7h.1M5.5 9.5h5",
  link: "M6.5 9.5l3-3M7.5 4.5l1-1a2.8 2.8 0 014 4l-1 1M8.5 11.5l-1 1a2.8 2.8 0 01-4-4l1-1",
  external: "M9 2.5h4.5V7M13.5 2.5L7.5 8.5M11.5 10v3.5h-9v-9H6",
  trash: "M2.5 4.5h11M6 4.5v-2h4v2M4 4.5l.6 9h6.8l.6-9",
  eye: "M1.5 8S4 3.5 8 3.5 14.5 8 14.5 8 12 12.5 8 12.5 1.5 8 1.5 8zM8 6.3a1.7 1.7 0 100 3.4 1.7 1.7 0 000-3.4z",
  download: "M8 2.5v8M4.8 7.5L8 10.7l3.2-3.2M3 13.5h10",
  pause: "M5.5 3.5v9M10.5 3.5v9",
  flag: "M3.5 14V2.5M3.5 3h9l-2 3 2 3h-9",
  pencil: "M2.5 13.5l.7-3L11 2.7 13.3 5l-7.8 7.8z",
};

export const renderIcon = (name) =>
  h("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": true }, h("path", { d: ICON_PATHS[name] }));

export const renderIconButton = (name, title, onclick, props) =>
  h(
    "button.subtle.square",
    { type: "button", title, "aria-label": title, onclick, ...props },
    renderIcon(name),
  );

export const formatNumber = (value) => value.toLocaleString();
export const formatCount = (value, noun) => `${formatNumber(value)} ${noun}${value === 1 ? "" : "s"}`;
export const formatPercent = (fraction, digits = 0) => `${(fraction * 100).toFixed(digits)}%`;
export const formatIdentifier = (name) => name.replaceAll("_", " ");

export function formatDuration(seconds) {
  if (seconds < 60) return `${Math.floor(seconds)} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min`;
  return seconds < 2 * 86400 ? `${Math.floor(seconds / 3600)} h` : `${Math.floor(seconds / 86400)} d`;
}

/** Render the time elapsed since `time`, measured by the server's clock, which produced the timestamp. */
export function renderAge(time, suffix = "") {
  const seconds = Math.max(0, (Date.now() + (state.status?.clockSkewMs ?? 0) - Date.parse(time)) / 1000);
  return h("time", { datetime: time, title: formatDateTime(time) }, formatDuration(seconds), suffix);
}

const createDateFormatter = (options) => {
  const formatter = new Intl.DateTimeFormat(undefined, options);
  return (time) => formatter.format(new Date(time));
};
export const formatDateTime = createDateFormatter({ dateStyle: "medium", timeStyle: "short" });
export const formatTime = createDateFormatter({ timeStyle: "medium" });
export const formatMonthDay = createDateFormatter({ month: "short", day: "numeric", timeZone: "UTC" });

export function getEmotionClass(emotion) {
  const weight = state.session.labels[emotion] ?? 0;
  return weight <= -0.9 ? "negative" : weight < 0 ? "caution" : weight > 0 ? "positive" : "neutral";
}

export const renderEmotionLabel = (emotion) =>
  h("span.emotion", { class: getEmotionClass(emotion) }, emotion ?? "not scored");

const getMoodClass = (mood) =>
  mood <= -0.6 ? "negative" : mood <= -0.3 ? "caution" : mood >= 0.3 ? "positive" : "neutral";

export function renderMood(mood) {
  const magnitude = Math.abs(mood).toFixed(2);
  const sign = magnitude === "0.00" ? "" : mood < 0 ? "−" : "+";
  return h("span.mood", { class: getMoodClass(mood), title: "Mood, from −1 to +1" }, sign + magnitude);
}

export function renderSparkline(moods) {
  const points = [0, ...moods].map((mood, index) => [3 + (index * 70) / (moods.length || 1), 15 - mood * 12]);
  const [cx, cy] = points.at(-1);
  return h(
    "svg.sparkline",
    {
      viewBox: "0 0 76 30",
      class: getMoodClass(moods.at(-1) ?? 0),
      role: "img",
      "aria-label": "Mood, turn by turn",
    },
    h("path.zero", { d: "M3 15h70" }),
    h("polyline", { points: points.join(" ") }),
    h("circle", { cx, cy, r: 2.3 }),
  );
}

export function renderAlertBadge({ rule, severity, status }) {
  const isNew = status === "new";
  return h(
    "span.badge",
    { class: isNew ? severity : "reviewed", title: `${severity}, ${status}` },
    renderIcon(status === "acknowledged" ? "check" : severity),
    formatIdentifier(rule),
    h("span.visually-hidden", {}, ` (${severity}, ${status})`),
  );
}

const renderFlagBadge = (flag) =>
  h("span.badge.flag", { title: "A flag" }, renderIcon("flag"), formatIdentifier(flag));

/** Render a badge for each of `flags`, unless one of `alerts` already shows a badge with its name. */
export const renderFlagBadges = (flags, alerts = []) =>
  flags.filter((flag) => !alerts.some((alert) => alert.rule === flag)).map(renderFlagBadge);

const ROLE_LABELS = { bot: "Bot", agent: "Agent" };
export const formatRole = (role) => ROLE_LABELS[role] ?? "Bot or agent";

export const renderTags = (tags) =>
  h(
    "span.tags",
    {},
    Object.entries(tags).map(([name, value]) => h("bdi.tag", { title: `${name}: ${value}` }, value)),
  );

/** Render a turn excerpt. Abusive text is blurred and hidden from screen readers. */
export function renderExcerpt({ speaker, role, text, abusive }) {
  const author = speaker === "system" && h("b", {}, `${formatRole(role)}: `);
  if (!abusive) return h("span.quote", {}, author, h("bdi", {}, text));
  return h(
    "span.quote",
    {},
    h("span.blurred", { "aria-hidden": true }, text),
    h("span.visually-hidden", {}, "Abusive text, hidden"),
  );
}

export const renderEmptyState = (title, ...lines) =>
  h(
    "div.empty",
    {},
    h("h2", {}, title),
    lines.map((line) => h("p", {}, line)),
  );

/**
 * Render a select for the query parameter `name`. `options` holds [value, text] pairs or groups of pairs.
 * The selected value stays listed even if `options` lacks it. A change also applies `extraFilters`.
 */
export function renderFilterSelect(name, label, options, extraFilters = {}) {
  const value = state.route.query[name] ?? "";
  const renderOption = ([value, text]) => h("option", { value, key: value }, text);
  const flatOptions = options.flatMap((option) => option.options ?? [option]);
  return h(
    "select",
    {
      "aria-label": label,
      class: value && "selected",
      value,
      onchange: (event) => setFilters({ [name]: event.target.value, ...extraFilters }),
    },
    options.map((option) =>
      option.group
        ? h("optgroup", { label: option.group }, option.options.map(renderOption))
        : renderOption(option),
    ),
    !flatOptions.some(([optionValue]) => optionValue === value) && renderOption([value, value]),
  );
}

export function renderTagSelect() {
  const groups = Object.entries(state.filters.tags).map(([name, values]) => ({
    group: name,
    options: values.map((value) => [`${name}=${value}`, `${name}: ${value}`]),
  }));
  return renderFilterSelect("tag", "Tag", [["", "Any tag"], ...groups]);
}

export const getRuleOptions = () => state.filters.rules.map((rule) => [rule, formatIdentifier(rule)]);
