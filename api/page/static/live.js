// Keeps the view fresh. Its state is all in the address, so a refresh asks for
// that address again and merges the answer, which keeps focus and selection.

import { all, byId, closest, personHeader, targetOf } from "./document.js";
import { restoreFocus } from "./focus.js";
import { brief, localize } from "./times.js";

const every = 5000;
const followEvery = 1000;
const patience = 20000;
const live = byId("live");
const failure = byId("failure");
let timer = 0;
/** @type {AbortController | undefined} */
let request;
let loadedAt = failure?.hidden ? new Date() : null;

class Refusal extends Error {
  /**
   * @param {Response} answer
   * @param {string} text
   */
  constructor(answer, text) {
    // A proxy's error page is not ours to show.
    super(answer.headers.has("Tablelock-Error") ? text : `The server answered ${answer.status}.`);
    this.wayOut = answer.headers.get("Tablelock-Way-Out") ?? "";
  }
}

/**
 * merge brings the view's content, or another element as a whole, up to date with the fragment
 * at url. With idleSince, the server answers 204 if no lock has been asked for since then.
 * @param {HTMLElement} target
 * @param {string} url
 * @param {AbortSignal} signal
 */
async function merge(target, url, signal, idleSince = "") {
  const answer = await fetch(url, { headers: { "HX-Request": "true", "HX-Target": "live", "Tablelock-Idle-Since": idleSince, ...personHeader }, signal });
  if (answer.status === 204) return;
  const text = await answer.text();
  if (!answer.ok) throw new Refusal(answer, text);
  if (!target.isConnected) return;
  const fresh = document.createElement("template");
  fresh.innerHTML = text;
  localize(fresh.content);
  Idiomorph.morph(target, [...fresh.content.childNodes], {
    morphStyle: target === live ? "innerHTML" : "outerHTML",
    callbacks: {
      beforeNodeMorphed: (old) => !(old instanceof Element && old.matches("[data-keep], .htmx-request")),
      beforeAttributeUpdated: (name) => name !== "aria-describedby",
    },
  });
  htmx.process(target);
  if (target !== live) return;
  live.dataset.idleSince = answer.headers.get("Tablelock-Idle-Since") ?? "";
  restoreFocus(false);
}

// follow keeps a dialog or a toast up to date. The view's own refresh reports an outage for both.
async function follow() {
  for (const el of document.hidden ? [] : all(document, "[data-follow]:not(.htmx-request)")) {
    await merge(el, el.dataset.follow ?? "", AbortSignal.timeout(patience)).catch(() => {});
  }
  setTimeout(follow, followEvery);
}

async function refresh(idleSince = "") {
  clearTimeout(timer);
  request?.abort();
  const mine = (request = new AbortController());
  try {
    await merge(live, location.href, AbortSignal.any([mine.signal, AbortSignal.timeout(patience)]), idleSince);
    if (!loadedAt) return location.reload(); // The frame failed too.
    loadedAt = new Date();
    failure.hidden = true;
    document.querySelector("[data-toast=sign-in]")?.remove();
  } catch (error) {
    if (mine.signal.aborted) return;
    showFailure(error instanceof Refusal ? error : { message: "The server did not answer.", wayOut: "" });
  }
  schedule();
}

/** @param {{message: string, wayOut: string}} cause */
function showFailure({ message, wayOut }) {
  byId("failure-cause").textContent = message;
  if (loadedAt) byId("failure-age").textContent = `What follows is from ${brief(loadedAt)}, and may no longer be true.`;
  failure.dataset.way = wayOut;
  failure.hidden = false;
}

// The pause starts when an answer has come, so a slow server is never asked twice at once.
function schedule() {
  // A view that reports a problem is asked for in full, so that it recovers by itself. A change's warnings never go away.
  const complete = failure.hidden && !live.querySelector(".notice.warn:not(#online *, #editor-result *), #mine");
  if (refreshes() && !document.hidden) timer = setTimeout(refresh, every, complete ? live.dataset.idleSince : "");
}

const refreshes = () => "poll" in live.dataset || !failure.hidden;

/** @param {URL | string} url */
function go(url) {
  history.replaceState(null, "", url);
  refresh();
}

/**
 * @param {HTMLElement} button
 * @param {string} id
 */
function flip(button, id) {
  const url = new URL(location.href);
  if (url.searchParams.has("flip", id)) url.searchParams.delete("flip", id);
  else url.searchParams.append("flip", id);
  button.ariaExpanded = String(button.ariaExpanded !== "true");
  go(url);
}

/** @param {HTMLElement} form */
function filter(form) {
  const url = new URL(location.href);
  for (const name of ["page", "cursor"]) url.searchParams.delete(name);
  for (const field of /** @type {HTMLInputElement[]} */ (all(form, "input, select"))) {
    let value = field.type === "checkbox" && !field.checked ? "" : field.value.trim();
    if (value && "instant" in field.dataset) value = new Date(value).toISOString();
    if (value) url.searchParams.set(field.name, value);
    else url.searchParams.delete(field.name);
  }
  go(url);
}

function start() {
  for (const field of /** @type {HTMLInputElement[]} */ (all(document, "[data-instant]"))) {
    const time = new Date(field.dataset.instant ?? "");
    if (!isNaN(time.getTime())) field.value = new Date(time.getTime() - time.getTimezoneOffset() * 60000).toISOString().slice(0, 16);
  }
  document.addEventListener("click", (event) => {
    const control = closest(event, "[data-refresh], [data-flip], a[data-view]");
    if (!control || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    if (control.dataset.flip) flip(control, control.dataset.flip);
    else go(control.getAttribute("href") ?? location.href);
  });
  let typing = 0;
  document.addEventListener("input", (event) => {
    const form = closest(event, "#filters");
    if (!form) return;
    clearTimeout(typing);
    typing = setTimeout(filter, 200, form);
  });
  document.addEventListener("submit", (event) => targetOf(event).id === "filters" && event.preventDefault());
  document.addEventListener("keydown", (event) => {
    const [search] = all(document, "input[type=search]");
    if (event.key !== "/" || !search || closest(event, "input, textarea, select, dialog")) return;
    event.preventDefault();
    search.focus();
  });
  document.addEventListener("visibilitychange", () => !document.hidden && refreshes() && refresh());
  // A view that only shows an upload's result has nothing to fetch again.
  document.addEventListener("tablelock:changed", () => document.getElementById("report") || refresh());
  schedule();
  follow();
}

localize(document);
if (live) start();
