// A transcript turn's flags, and the menu that corrects them.

import { correctTurn } from "../actions.js";
import { h } from "../dom.js";
import { state } from "../state.js";
import { formatIdentifier, renderFlagBadges, renderIcon } from "./components.js";

// These flags describe how a turn was processed. They are not predictions, so they cannot be corrected.
const STATUS_FLAG_LABELS = {
  unsupported_language: "unsupported language",
  late: "arrived late",
  button: "button",
};
const isStatusFlag = (flag) => Object.hasOwn(STATUS_FLAG_LABELS, flag);

export const formatFlags = (flags) => flags.map(formatIdentifier).join(", ") || "no flag";

export function renderFlags(conversationId, turn) {
  const { correction } = turn;
  const predictedFlags = turn.flags.filter((flag) => !isStatusFlag(flag));
  return [
    renderFlagBadges(correction?.flags ?? predictedFlags),
    renderFlagMenu(conversationId, turn, predictedFlags),
    correction?.flags &&
      h(
        "span",
        {},
        "flags set by ",
        h("bdi", {}, correction.name),
        `; the model said ${formatFlags(predictedFlags)}`,
      ),
    turn.flags.filter(isStatusFlag).map((flag) => h("span.tag", {}, STATUS_FLAG_LABELS[flag])),
  ];
}

function renderFlagMenu(conversationId, turn, predictedFlags) {
  const modelFlags = state.session.flags[turn.speaker];
  if (!modelFlags.length) return null;
  const currentFlags = turn.correction?.flags ?? predictedFlags;
  const renderOption = (flag) => {
    const isPressed = currentFlags.includes(flag);
    const onclick = (event) => {
      if (event.detail) event.target.blur(); // After a mouse click, the menu closes when the pointer leaves.
      const flags = modelFlags.filter((name) => (name === flag ? !isPressed : currentFlags.includes(name)));
      const isChanged = modelFlags.some((name) => flags.includes(name) !== predictedFlags.includes(name));
      correctTurn(conversationId, turn, { flags: isChanged ? flags : null });
    };
    const title = `${isPressed ? "Remove" : "Add"} the flag ${formatIdentifier(flag)}`;
    return h("button", { "aria-pressed": isPressed, title, onclick }, formatIdentifier(flag));
  };
  return h(
    "span.flag-menu",
    {},
    h("button", { title: "Add or remove flags", "aria-label": "Add or remove flags" }, renderIcon("flag")),
    h("span.options", { role: "group", "aria-label": "Correct the flags" }, modelFlags.map(renderOption)),
  );
}
