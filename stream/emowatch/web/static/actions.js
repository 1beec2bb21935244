// User actions. Each one reports its result in a toast.

import { buildUrl, getConversationPath, sendRequest } from "./api.js";
import { buildHref, preferences, requestRefresh, setState, state } from "./state.js";

let toastTimer;

/** Show `text` for 3 seconds, or for 10 if `isError` is true. */
export function showToast(text, isError = false) {
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => setState({ toast: null }), isError ? 10000 : 3000);
  setState({ toast: { text, isError } });
}

/** Open the dialog `kind` for `subject`. Resolve to the submitted value, or to null if it is dismissed. */
export function openDialog(kind, subject) {
  return new Promise((resolve) => setState({ dialog: { kind, subject, resolve } }));
}

export const getReviewerName = () => state.session.user ?? preferences.get("name");

export async function promptForName() {
  const name = (await openDialog("name"))?.trim();
  if (name) preferences.set("name", name);
  return name;
}

/** Run `action`, show the message that it returns or its error, and reload the data. */
async function runAction(action) {
  try {
    showToast(await action());
  } catch (error) {
    showToast(`The request failed: ${error.message}.`, true);
  }
  requestRefresh();
}

const STATUS_LABELS = {
  new: "Reopened",
  acknowledged: "Acknowledged",
  closed: "Closed",
  false: "Marked as false",
};

/** Set `status` on `alerts`. The draft note is attached if they belong to the open conversation. */
export async function reviewAlerts(alerts, status) {
  const name = alerts.length && (getReviewerName() ?? (await promptForName()));
  if (!name) return;
  const isOpenConversation = alerts[0].conversation_id === state.route.id;
  const note = isOpenConversation ? state.note : "";
  await runAction(async () => {
    for (const alert of alerts)
      await sendRequest("POST", buildUrl(`alerts/${alert.id}/reviews`), { status, name, note });
    if (isOpenConversation && state.note === note) state.note = "";
    return `${STATUS_LABELS[status]}: ${alerts.length > 1 ? `${alerts.length} alerts` : alerts[0].rule}.`;
  });
}

/** Return the open conversation's alerts that can advance to `status`. */
export function getReviewableAlerts(status) {
  const sourceStatuses = status === "acknowledged" ? ["new"] : ["new", "acknowledged"];
  return state.conversation?.alerts.filter((alert) => sourceStatuses.includes(alert.status)) ?? [];
}

/** Merge `changes` into the correction of `turn`, which is withdrawn if neither label nor flags remain. */
export async function correctTurn(conversation_id, { turn_id, speaker, correction }, changes) {
  const { label = null, flags = null } = { ...correction, ...changes };
  if (label === null && flags === null) return withdrawCorrection(conversation_id, correction.id);
  const name = getReviewerName() ?? (await promptForName());
  if (!name) return;
  await runAction(async () => {
    const body = { conversation_id, turn_id, speaker, label, flags, name };
    await sendRequest("POST", buildUrl("corrections"), body);
    return changes.label ? `Labelled ${label}.` : "Correction saved.";
  });
}

export function withdrawCorrection(conversation_id, id) {
  return runAction(async () => {
    await sendRequest("DELETE", buildUrl(`corrections/${id}`, { conversation_id }));
    return "Correction withdrawn.";
  });
}

export async function eraseConversation(id) {
  if ((await openDialog("erase", id)) === null) return;
  await runAction(async () => {
    await sendRequest("DELETE", buildUrl(getConversationPath(id)));
    location.hash = buildHref({ id: null });
    return "The conversation is erased.";
  });
}

export async function copyLink(id) {
  const link = new URL(buildHref({ view: "live", id, query: {} }), location.href).href;
  try {
    await navigator.clipboard.writeText(link);
    showToast("Link copied.");
  } catch {
    openDialog("link", link); // The Clipboard API requires a secure context.
  }
}

/** Unblur the abusive turns at `positions`. */
export function revealTurns(positions) {
  setState({ revealedPositions: new Set([...state.revealedPositions, ...positions]) });
}

export function applyTheme() {
  document.documentElement.dataset.theme = preferences.get("theme") ?? "";
}

/** Toggle the theme. Returning to the system theme clears the preference, so system changes apply again. */
export function toggleTheme() {
  const nonSystemTheme = matchMedia("(prefers-color-scheme: dark)").matches ? "light" : "dark";
  preferences.set("theme", preferences.get("theme") === nonSystemTheme ? "" : nonSystemTheme);
  applyTheme();
}
