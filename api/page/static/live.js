// Keeps the view fresh. Its state is all in the address, so a refresh asks for
// that address again and merges the answer, which keeps focus and selection.

import { brief, localize } from "./times.js";

const every = 5000;
const patience = 20000;
const live = document.getElementById("live");
const failure = document.getElementById("failure");
let timer, request;
let loadedAt = failure?.hidden ? new Date() : null;

// merge brings target up to date with the fragment at url. With idleSince, the
// server answers 204 if no lock has been asked for since then.
async function merge(target, url, signal, idleSince = "") {
  const answer = await fetch(url, { headers: { "HX-Request": "true", "HX-Target": "live", "Tablelock-Idle-Since": idleSince }, signal });
  if (answer.status === 204) return;
  const text = await answer.text();
  // A proxy's error page is not ours to show.
  if (!answer.ok) throw new Refusal(answer.headers.has("Tablelock-Error") ? text : `The server answered ${answer.status}.`);
  const fresh = document.createElement("template");
  fresh.innerHTML = text;
  localize(fresh.content);
  Idiomorph.morph(target, [...fresh.content.childNodes], {
    morphStyle: "innerHTML",
    callbacks: {
      beforeNodeMorphed: (old) => !old.matches?.("[data-keep], .htmx-request"),
      beforeAttributeUpdated: (name) => name !== "aria-describedby",
    },
  });
  htmx.process(target);
  target.dataset.idleSince = answer.headers.get("Tablelock-Idle-Since") ?? "";
}

class Refusal extends Error {}

async function refresh(idleSince) {
  clearTimeout(timer);
  request?.abort();
  const mine = (request = new AbortController());
  const signal = AbortSignal.any([mine.signal, AbortSignal.timeout(patience)]);
  const dialog = document.querySelector("dialog[open] [data-follow]");
  // The view's own refresh reports an outage for both.
  if (dialog) merge(dialog, dialog.dataset.follow, signal).catch(() => {});
  try {
    await merge(live, location.href, signal, idleSince);
    if (!loadedAt) return location.reload(); // The frame failed too.
    loadedAt = new Date();
    failure.hidden = true;
  } catch (error) {
    if (mine.signal.aborted) return;
    showFailure(error instanceof Refusal ? error.message : "The server did not answer.");
  }
  schedule();
}

function showFailure(cause) {
  document.getElementById("failure-cause").textContent = cause;
  if (loadedAt) document.getElementById("failure-age").textContent = `What follows is from ${brief(loadedAt)}, and may no longer be true.`;
  failure.hidden = false;
}

// The pause starts when an answer has come, so a slow server is never asked twice at once.
function schedule() {
  // A view that reports a problem is asked for in full, so that it recovers by itself.
  const complete = failure.hidden && !live.querySelector(".notice.warn");
  if ("poll" in live.dataset && !document.hidden) timer = setTimeout(refresh, every, complete ? live.dataset.idleSince : "");
}

function go(url) {
  history.replaceState(null, "", url);
  refresh();
}

function flip(button) {
  const url = new URL(location);
  const id = button.dataset.flip;
  if (url.searchParams.has("flip", id)) url.searchParams.delete("flip", id);
  else url.searchParams.append("flip", id);
  button.ariaExpanded = button.ariaExpanded !== "true";
  go(url);
}

function filter(form) {
  const url = new URL(location);
  for (const name of ["page", "cursor"]) url.searchParams.delete(name);
  for (const field of form.elements) {
    let value = field.type === "checkbox" && !field.checked ? "" : field.value;
    if (value && "instant" in field.dataset) value = new Date(value).toISOString();
    if (value) url.searchParams.set(field.name, value);
    else url.searchParams.delete(field.name);
  }
  go(url);
}

function start() {
  for (const field of document.querySelectorAll("[data-instant]")) {
    const time = new Date(field.dataset.instant);
    if (!isNaN(time)) field.value = new Date(time - time.getTimezoneOffset() * 60000).toISOString().slice(0, 16);
  }
  document.addEventListener("click", (event) => {
    const control = event.target.closest("[data-refresh], [data-flip], a[data-view]");
    if (!control || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    if (control.dataset.flip) flip(control);
    else go(control.href ?? location.href);
  });
  let typing;
  document.addEventListener("input", ({ target }) => {
    if (target.form?.id !== "filters") return;
    clearTimeout(typing);
    typing = setTimeout(filter, 200, target.form);
  });
  document.addEventListener("submit", (event) => event.target.id === "filters" && event.preventDefault());
  document.addEventListener("keydown", (event) => {
    const search = document.querySelector("input[type=search]");
    if (event.key !== "/" || !search || event.target.closest("input, textarea, select, dialog")) return;
    event.preventDefault();
    search.focus();
  });
  document.addEventListener("visibilitychange", () => !document.hidden && "poll" in live.dataset && refresh());
  // A view that only shows an upload's result has nothing to fetch again.
  document.addEventListener("tablelock:changed", () => document.getElementById("report") || refresh());
  schedule();
}

localize(document);
if (live) start();
