// Toasts: the short reports in the window's corner.

import { byId, closest, person } from "./document.js";
import { restoreFocus } from "./focus.js";
import { localize } from "./times.js";

const toasts = byId("toasts");
const mostToasts = 4;
const toastLife = 12000;

// changed asks for the view to be refreshed.
export const changed = () => document.dispatchEvent(new Event("tablelock:changed"));

/**
 * placeToasts moves them into an open dialog, and back: nothing outside a modal dialog can be clicked.
 * @param {HTMLElement} parent
 */
export function placeToasts(parent) {
  if (toasts.parentElement !== parent) parent.append(toasts);
}

// showLastToast makes room for the toast that was just added.
export function showLastToast() {
  const toast = /** @type {HTMLElement} */ (toasts.lastElementChild);
  const id = toast.getAttribute("data-toast");
  for (const other of [...toasts.children]) {
    if (other !== toast && id && other.getAttribute("data-toast") === id) other.remove();
  }
  // What went wrong stays until it is dismissed, or pushed out by worse.
  const passing = ":not(.bad, .warn)";
  while (toasts.children.length > mostToasts) (toasts.querySelector(`.toast${passing}:not(:last-child)`) ?? toasts.firstElementChild)?.remove();
  const expire = () => void (toast.matches(":hover, :focus-within") ? setTimeout(expire, 1000) : toast.remove());
  if (toast.matches(passing)) setTimeout(expire, toastLife);
}

export function noAnswer() {
  toasts.append(/** @type {HTMLTemplateElement} */ (byId("no-answer")).content.cloneNode(true));
  showLastToast();
}

// followEndings resumes where this tab's last page left off, so an ending between two pages is not lost.
function followEndings() {
  const key = `tablelock.seen.${person}`;
  /** @type {EventSource | undefined} */
  let stream;
  let retry = 0;
  const connect = () => {
    stream?.close();
    clearTimeout(retry);
    // A browser opens only six connections to a host, so hidden tabs give theirs up.
    if (document.hidden) return;
    stream = new EventSource(`/events?${new URLSearchParams({ after: sessionStorage.getItem(key) ?? "", as: person })}`);
    stream.onmessage = ({ lastEventId, data }) => {
      sessionStorage.setItem(key, lastEventId);
      if (!data) return;
      toasts.insertAdjacentHTML("beforeend", data);
      localize(toasts);
      showLastToast();
      changed();
    };
    stream.onerror = () => {
      stream?.close();
      retry = setTimeout(connect, 2000);
    };
  };
  document.addEventListener("visibilitychange", connect);
  connect();
}

export function runToasts() {
  toasts.addEventListener("click", (event) => {
    const toast = closest(event, "[data-dismiss]")?.closest(".toast");
    if (!toast) return;
    toast.remove();
    restoreFocus(true);
  });
  if (person) followEndings();
}
