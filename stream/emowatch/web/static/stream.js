// The server-sent event stream, reconnection and desktop notifications.

import { buildUrl } from "./api.js";
import { buildHref, eventBus, preferences, requestRefresh, setState, state } from "./state.js";

const HEARTBEAT_TIMEOUT_MS = 7000;
const MAX_NOTIFICATION_AGE_MS = 3600 * 1000;

let eventSource,
  watchdogTimer,
  lastHeartbeatTime = new Date(),
  releaseLock = null;

export function connectStream() {
  disconnectStream();
  // Browsers allow six connections per server, so a hidden tab connects only if it has the notification lock.
  if (!state.session || (document.hidden && !releaseLock)) return;
  let isFirstStatus = true;
  eventSource = new EventSource(buildUrl("stream", { type: ["status", "change", "alert"] }));
  watchdogTimer = setTimeout(handleDisconnect, HEARTBEAT_TIMEOUT_MS);
  eventSource.onerror = handleDisconnect;
  eventSource.addEventListener("status", ({ data }) => {
    lastHeartbeatTime = new Date();
    clearTimeout(watchdogTimer);
    watchdogTimer = setTimeout(handleDisconnect, HEARTBEAT_TIMEOUT_MS);
    const status = JSON.parse(data);
    setState({
      status: { ...status, clockSkewMs: Date.parse(status.time) - lastHeartbeatTime },
      disconnectedSince: null,
    });
    if (isFirstStatus || state.error) requestRefresh();
    isFirstStatus = false;
  });
  eventSource.addEventListener("change", ({ data }) => {
    eventBus.dispatchEvent(new CustomEvent("change", { detail: JSON.parse(data).conversation_ids }));
  });
  eventSource.addEventListener("alert", ({ data }) => showNotification(JSON.parse(data)));
}

function disconnectStream() {
  eventSource?.close();
  clearTimeout(watchdogTimer);
}

function handleDisconnect() {
  disconnectStream();
  setState({ disconnectedSince: lastHeartbeatTime });
  requestRefresh(); // A 401 response shows whether the session has expired.
  watchdogTimer = setTimeout(connectStream, 1000);
}

// Hidden tabs load no data, so even the tab that stayed connected must reload when it becomes visible.
document.addEventListener("visibilitychange", () => (releaseLock ? requestRefresh() : connectStream()));

export const areNotificationsEnabled = () =>
  preferences.get("notify") === "on" && window.Notification?.permission === "granted";

/** Enable or disable desktop notifications, and return a message that describes the result. */
export async function toggleNotifications() {
  if (areNotificationsEnabled()) {
    preferences.set("notify", "off");
    releaseLock?.();
    return "Desktop notifications are off.";
  }
  if (!isSecureContext || !window.Notification)
    return "Browsers allow notifications only over HTTPS or on localhost.";
  if ((await Notification.requestPermission()) !== "granted")
    return "This browser has blocked notifications from here.";
  preferences.set("notify", "on");
  requestNotificationLock();
  return "You will be notified of each new critical alert.";
}

/** Request the Web Lock that elects one tab to show notifications. */
export function requestNotificationLock() {
  if (!areNotificationsEnabled()) return;
  navigator.locks.request("emowatch.notify", async () => {
    if (!areNotificationsEnabled()) return;
    await new Promise((resolve) => {
      releaseLock = resolve;
      if (document.hidden) connectStream();
    });
    releaseLock = null;
  });
}

function showNotification(alert) {
  const isTooOld =
    Date.now() + state.status.clockSkewMs - Date.parse(alert.timestamp) > MAX_NOTIFICATION_AGE_MS;
  if (
    !releaseLock ||
    !areNotificationsEnabled() ||
    alert.status !== "firing" ||
    alert.severity !== "critical" ||
    isTooOld
  )
    return;
  // Omit customer text, which would be visible on a locked or shared screen.
  const options = { body: `Conversation ${alert.conversation_id}`, tag: alert.id, icon: "static/icon.svg" };
  new Notification(alert.description || alert.rule, options).onclick = () => {
    location.hash = buildHref({ view: "live", id: alert.conversation_id, query: {} });
    window.focus();
  };
}
