// Runs the page's buttons and forms, whose answers are a dialog, a toast or a part of the view.

import { all, byId, closest, personHeader, targetOf } from "./document.js";
import { restoreFocus } from "./focus.js";
import { localize } from "./times.js";
import { runTips } from "./tips.js";
import { changed, noAnswer, placeToasts, runToasts, showLastToast } from "./toasts.js";

const dialog = /** @type {HTMLDialogElement} */ (byId("dialog"));
const content = byId("dialog-content");
// After this long, a request may be a change that waits, which the view then lists.
const slowRequest = 1500;

function runActions() {
  document.addEventListener("htmx:configRequest", ({ detail }) => Object.assign(detail.headers, personHeader));
  // Every answer of ours says where it goes. Any other is a proxy's.
  document.addEventListener("htmx:beforeSwap", ({ detail }) => {
    detail.shouldSwap = detail.xhr.getResponseHeader("HX-Retarget") !== null;
    if (!detail.shouldSwap) noAnswer();
  });
  document.addEventListener("htmx:sendError", async (event) => (await forgetChangedFile(targetOf(event))) || noAnswer());
  document.addEventListener("htmx:beforeSend", ({ detail: { elt, xhr, requestConfig } }) => {
    for (const old of elt.closest("form")?.querySelectorAll(".form-error, #editor-result") ?? []) old.replaceChildren();
    if (elt.matches(".upload")) byId("report").replaceChildren();
    xhr.addEventListener("readystatechange", () => xhr.readyState === xhr.DONE && !elt.isConnected && rejoin(elt, xhr));
    if (requestConfig.verb === "post") setTimeout(() => xhr.readyState === xhr.DONE || changed(), slowRequest);
  });
  // A button is disabled while its request runs, which takes the focus from it.
  document.addEventListener("htmx:afterRequest", (event) => {
    if (document.activeElement === document.body && targetOf(event).matches("form")) all(targetOf(event), "button[type=submit]")[0]?.focus({ preventScroll: true });
  });
  document.addEventListener("htmx:afterSwap", ({ target, detail }) => {
    localize(document);
    if (target === content) openDialog();
    if (target === byId("toasts")) {
      // After a failure the dialog stays, with what was typed in it.
      if (content.contains(detail.requestConfig.elt) && detail.xhr.status < 400) closeDialog();
      showLastToast();
    }
    if (detail.requestConfig?.verb === "post") changed();
  });
}

/**
 * forgetChangedFile reports whether a form was not sent because its file changed after it was chosen, and asks for it again.
 * @param {HTMLElement} form
 */
async function forgetChangedFile(form) {
  const input = form.querySelector("input[type=file]");
  if (!(input instanceof HTMLInputElement)) return false;
  try {
    await input.files?.[0].arrayBuffer();
    return false;
  } catch {
    input.value = "";
    byId("report").replaceChildren(/** @type {HTMLTemplateElement} */ (byId("file-changed")).content.cloneNode(true));
    input.focus();
    return true;
  }
}

/**
 * htmx drops the answer to an element that has left the document, as the form of a
 * closed dialog has. An abort's outcome must still be told, so it returns, unseen, for that moment.
 * @param {HTMLElement} elt
 * @param {XMLHttpRequest} xhr
 */
function rejoin(elt, xhr) {
  elt.hidden = true;
  document.body.append(elt);
  xhr.addEventListener("loadend", () => elt.remove());
}

function openDialog() {
  if (!dialog.open) dialog.showModal();
  placeToasts(dialog);
  all(content, "[autofocus]")[0]?.focus({ preventScroll: true });
  /** @type {HTMLInputElement | null} */ (content.querySelector("[data-select]"))?.select();
  // The browser has scrolled to the field with the focus, past what the dialog is about.
  content.querySelector("header + .stack")?.scrollTo(0, 0);
}

// closeDialog also drops a new token's secret.
function closeDialog() {
  dialog.close();
  content.replaceChildren();
  placeToasts(document.body);
  restoreFocus(true);
}

function runDialog() {
  dialog.addEventListener("click", (event) => closest(event, "[data-close]") && closeDialog());
  // The event is queued, so another dialog may have opened.
  dialog.addEventListener("close", () => dialog.open || closeDialog());
  // A browser submits on keypress, which can arrive even when keydown was prevented.
  dialog.addEventListener("keydown", refuseEnter);
  dialog.addEventListener("keypress", refuseEnter);
}

/**
 * Enter confirms nothing, so that a key meant for something else cannot. A click or Space does.
 * @param {KeyboardEvent} event
 */
function refuseEnter(event) {
  if (event.key !== "Enter" || !targetOf(event).matches("[data-confirm] :is(input, select, button[type=submit])")) return;
  event.preventDefault();
  const hint = dialog.querySelector(".enter-hint");
  if (hint) hint.textContent = "Enter does not confirm. Click the button, or press Space on it.";
}

// The sign-in page has no frame.
if (dialog) {
  runToasts();
  runActions();
  runDialog();
  runTips();
}
