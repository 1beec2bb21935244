// The corrections view.

import { withdrawCorrection } from "../actions.js";
import { buildUrl, getJson } from "../api.js";
import { h } from "../dom.js";
import { state } from "../state.js";
import {
  formatCount,
  renderAge,
  renderEmotionLabel,
  renderEmptyState,
  renderExcerpt,
  renderIcon,
} from "./components.js";
import { formatFlags } from "./flags.js";
import { renderRowLink, renderRowList } from "./rows.js";

export const REFRESH_INTERVAL_MS = 3000;

export const loadData = () => getJson("corrections", { limit: state.limit });

export function renderView(data) {
  if (!data) return null;
  if (!data.total && !state.frozenItems) {
    return renderEmptyState(
      "No corrections yet",
      "When the model gets a turn wrong, point at its label or its flag icon, and click the right one.",
      "Each is kept here with its context, to train your own model on.",
    );
  }
  return [
    h(
      "div.toolbar",
      {},
      h("b", {}, formatCount(data.total, "correction")),
      h(
        "span.muted",
        {},
        "Each is kept with its context until it is withdrawn, or its conversation is erased.",
      ),
      h("span.spacer"),
      h(
        "a.button",
        { href: buildUrl("corrections.jsonl"), download: "" },
        renderIcon("download"),
        "Export as a corpus",
      ),
    ),
    renderRowList({
      label: "Corrections",
      items: data.corrections,
      total: data.total,
      getKey: (correction) => `${correction.id} ${correction.conversation_id}`,
      renderRow: (correction) => [
        renderRowLink(
          correction.conversation_id,
          h("span.severity-marker"),
          h(
            "span.summary",
            {},
            h(
              "span.flex-row",
              {},
              h("bdi.id", {}, correction.conversation_id),
              correction.label && [
                renderEmotionLabel(correction.emotion),
                "→",
                renderEmotionLabel(correction.label),
              ],
              correction.flags && [
                h("span.badge.flag", {}, formatFlags(correction.predicted_flags)),
                "→",
                h("span.badge.flag", {}, formatFlags(correction.flags)),
              ],
            ),
            correction.quote ? renderExcerpt(correction.quote) : h("span.quote", {}, "Withdrawn"),
          ),
          h("span.reviewer", {}, h("bdi", {}, correction.name)),
          renderAge(correction.time),
        ),
        h(
          "span.review-actions",
          {},
          h(
            "button.small.subtle",
            { onclick: () => withdrawCorrection(correction.conversation_id, correction.id) },
            "Withdraw",
          ),
        ),
      ],
    }),
  ];
}
