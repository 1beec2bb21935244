// The SVG bar chart of the trends view.

import { h } from "../dom.js";
import { formatMonthDay } from "./components.js";

const [WIDTH, HEIGHT, MARGIN_LEFT, MARGIN_TOP, MARGIN_BOTTOM] = [640, 170, 40, 22, 22];

function roundUpAxisLimit(value) {
  const magnitude = 10 ** Math.floor(Math.log10(value));
  return magnitude * [1, 2, 4, 6, 8, 10].find((factor) => factor * magnitude >= value);
}

/** Render one bar per day, outlined in the previous period and filled in the current. `getValue` may return null. */
export function renderDailyBarChart({ title, days, getValue, formatValue, minAxisMax }) {
  const values = days.map((day) => getValue(day.figures));
  const axisMax = roundUpAxisLimit(Math.max(minAxisMax, ...values));
  const dayWidth = (WIDTH - MARGIN_LEFT) / days.length,
    periodDays = days.length / 2,
    baselineY = HEIGHT - MARGIN_BOTTOM;
  const scaleY = (amount) => baselineY - (amount / axisMax) * (baselineY - MARGIN_TOP);
  const hasTickLabel = (index) => index % Math.ceil(days.length / 7) === 0;
  return h(
    "svg.chart",
    { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": title },
    [0, axisMax / 2, axisMax].map((tick) => [
      h("path.grid", { d: `M${MARGIN_LEFT} ${scaleY(tick)}H${WIDTH}` }),
      h("text", { x: MARGIN_LEFT - 8, y: scaleY(tick) + 4, "text-anchor": "end" }, formatValue(tick)),
    ]),
    h("path.divider", { d: `M${MARGIN_LEFT + periodDays * dayWidth} 4V${baselineY}` }),
    h("text", { x: MARGIN_LEFT + periodDays * dayWidth - 8, y: 12, "text-anchor": "end" }, "before"),
    h("text", { x: MARGIN_LEFT + periodDays * dayWidth + 8, y: 12 }, `last ${periodDays} days`),
    values.map((amount, index) => [
      amount > 0 &&
        h(
          "rect",
          {
            class: index < periodDays ? "previous" : "current",
            x: MARGIN_LEFT + (index + 0.2) * dayWidth,
            y: scaleY(amount),
            width: dayWidth * 0.6,
            height: baselineY - scaleY(amount),
            rx: Math.min(2, dayWidth / 8),
          },
          h("title", {}, `${formatMonthDay(days[index].date)}: ${formatValue(amount)}`),
        ),
      hasTickLabel(index) &&
        h(
          "text",
          { x: MARGIN_LEFT + (index + 0.5) * dayWidth, y: HEIGHT - 5, "text-anchor": "middle" },
          formatMonthDay(days[index].date),
        ),
    ]),
  );
}
