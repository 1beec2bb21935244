// The layout that all views share: navigation bar, warnings, dialogs and the sign-in form.

import { getReviewerName, openDialog, promptForName, showToast, toggleTheme } from "../actions.js";
import { buildUrl, sendRequest } from "../api.js";
import { h } from "../dom.js";
import { SHORTCUTS } from "../keyboard.js";
import { buildHref, eventBus, setState, state } from "../state.js";
import { areNotificationsEnabled, toggleNotifications } from "../stream.js";
import { renderConversation } from "./conversation.js";
import {
  formatNumber,
  formatTime,
  renderAge,
  renderEmptyState,
  renderIcon,
  renderIconButton,
} from "./components.js";

const TAB_TITLES = { live: "Live", inbox: "Inbox", trends: "Trends", corrections: "Corrections" };

const renderBrand = () =>
  h("span.brand", {}, h("img", { src: "static/icon.svg", alt: "", width: 22, height: 22 }), "emowatch");

export function renderLayout(view) {
  if (state.signInRequired) return renderSignInForm();
  if (!state.session)
    return state.error && renderEmptyState("The dashboard can't start yet", `Trying again: ${state.error}.`);
  const warnings = renderStaleWarnings();
  return [
    renderNavbar(warnings),
    warnings.length > 0 && h("div.banner", { role: "alert" }, renderIcon("warning"), h("span", {}, warnings)),
    h(
      "main",
      { class: state.route.id && "split" },
      h(
        "section.view",
        { key: state.route.view },
        h("h1.visually-hidden", {}, TAB_TITLES[state.route.view]),
        view.renderView(state.data),
      ),
      state.route.id && renderConversation(),
    ),
    h(
      "div.toasts",
      { role: "status" },
      state.toast && h("p", { class: state.toast.isError && "error" }, state.toast.text),
    ),
    state.dialog && renderDialog(state.dialog),
  ];
}

function renderStaleWarnings() {
  const renderHeadline = (text) => h("b", {}, text);
  if (state.disconnectedSince) {
    return [
      renderHeadline("Connection lost."),
      ` What you see is from ${formatTime(state.disconnectedSince)}. Reconnecting…`,
    ];
  }
  const reasons = state.status?.stale ?? [];
  if (reasons.length) return [renderHeadline("This may be out of date."), ` ${reasons.join(" ")}`];
  return state.error
    ? [renderHeadline("This may be out of date."), ` It could not be refreshed: ${state.error}.`]
    : [];
}

function renderNavbar(warnings) {
  const { status, session } = state;
  const [className, text] = state.disconnectedSince
    ? ["negative", "Offline"]
    : warnings.length
      ? ["caution", "Stale"]
      : status
        ? ["positive", "Connected"]
        : ["neutral", "Connecting"];
  const signOut = () => sendRequest("DELETE", buildUrl("session")).then(() => location.reload());
  return h(
    "header.navbar",
    {},
    renderBrand(),
    h(
      "nav",
      {},
      Object.entries(TAB_TITLES).map(([view, title]) =>
        h(
          "a",
          {
            href: buildHref({ view, id: null, query: {} }),
            "aria-current": view === state.route.view ? "page" : null,
          },
          title,
          view === "inbox" &&
            status?.new_alerts > 0 &&
            h("span.count", { title: "New alerts" }, formatNumber(status.new_alerts)),
        ),
      ),
    ),
    session.demo && h("span.demo", {}, "Demo: sample chats, simulated history"),
    h(
      "span.connection",
      {},
      h("span.emotion", { class: className }, text),
      status?.last_turn && h("span.muted", {}, "last turn ", renderAge(status.last_turn, " ago")),
    ),
    renderIconButton(
      "bell",
      "Notify me of critical alerts",
      async () => showToast(await toggleNotifications()),
      {
        "aria-pressed": areNotificationsEnabled(),
      },
    ),
    renderIconButton("theme", "Switch between light and dark", toggleTheme),
    renderIconButton("keyboard", "Keyboard shortcuts", () => openDialog("keys")),
    session.user
      ? h("span.muted", {}, session.user)
      : h(
          "button.subtle",
          { onclick: promptForName, title: "The name on your reviews" },
          getReviewerName() ?? "Add your name",
        ),
    session.can_sign_out && h("button.subtle", { onclick: signOut }, "Sign out"),
  );
}

function renderDialog({ kind, subject, resolve }) {
  const closeDialog = (value) => {
    document.querySelector("dialog").close(); // This restores the focus.
    resolve(value);
    setState({ dialog: null });
  };
  const cancelButton = h("button", { type: "button", onclick: () => closeDialog(null) }, "Cancel");
  const doneButton = h("button.primary", {}, "Done");
  const [title, body, buttons] = {
    name: () => [
      "What is your name?",
      [
        h("p", {}, "It goes on your reviews and corrections, so that the team can see who has what."),
        h("input", {
          name: "reviewer",
          "aria-label": "Your name",
          required: true,
          maxlength: 100,
          placeholder: getReviewerName(),
        }),
      ],
      [cancelButton, h("button.primary", {}, "Save")],
    ],
    erase: () => [
      "Erase this conversation?",
      h(
        "p",
        {},
        "The transcript, alerts, notes and corrections of ",
        h("bdi.id", {}, subject),
        " go for good.",
      ),
      [cancelButton, h("button.danger", {}, "Erase")],
    ],
    link: () => [
      "Link to this conversation",
      h("input", { value: subject, readonly: true, "aria-label": "Link" }),
      doneButton,
    ],
    keys: () => [
      "Keyboard",
      h(
        "dl.shortcuts",
        {},
        SHORTCUTS.map(([keys, description]) => [
          h(
            "dt",
            {},
            keys.split(" ").map((key) => h("kbd", {}, key)),
          ),
          h("dd", {}, description),
        ]),
      ),
      doneButton,
    ],
  }[kind]();
  const onsubmit = (event) => {
    event.preventDefault();
    closeDialog(event.target.reviewer?.value ?? "");
  };
  return h(
    "dialog",
    { key: kind, "aria-label": title, oncancel: () => closeDialog(null) },
    h("form", { onsubmit }, h("h2", {}, title), body, h("footer", {}, buttons)),
  );
}

let signInError = null;

function renderSignInForm() {
  async function onsubmit(event) {
    event.preventDefault();
    try {
      await sendRequest("POST", buildUrl("session"), { token: event.target.token.value });
      signInError = null;
      eventBus.dispatchEvent(new Event("signedin"));
    } catch (error) {
      signInError = `Not signed in: ${error.message}.`;
      setState({});
    }
  }
  return h(
    "form.sign-in",
    { onsubmit, method: "post" },
    renderBrand(),
    h("p", {}, "Transcripts are private. Enter the access token from whoever runs this server."),
    h("input", {
      type: "password",
      name: "token",
      "aria-label": "Token",
      placeholder: "Token",
      required: true,
      autofocus: true,
    }),
    signInError && h("p.negative", { role: "alert" }, signInError),
    h("button.primary", {}, "Sign in"),
  );
}
