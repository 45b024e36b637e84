// Keeps the keyboard's place when the control that had the focus goes, as an aborted holder's button does.

import { all, targetOf } from "./document.js";

/**
 * The control in the view that last had the focus, and then the rows to fall back on.
 * @type {(Element | null | undefined)[]}
 */
let places = [];

document.addEventListener("focusin", (event) => {
  const control = targetOf(event);
  if (!control.closest("#live")) return;
  const row = control.closest("tbody[id], tr[id], li[id]");
  places = [control, row, row?.nextElementSibling, row?.previousElementSibling];
});

/**
 * restoreFocus moves a lost focus to the nearest control that is left. After a
 * dialog or a toast that may be the very one, which the user has not left by choice.
 * @param {boolean} afterOverlay
 */
export function restoreFocus(afterOverlay) {
  const lost = document.activeElement === document.body || !document.activeElement?.checkVisibility();
  if (!lost || !afterOverlay && places[0]?.isConnected !== false) return;
  const dialog = document.querySelector("dialog[open]");
  if (dialog) return afterOverlay && all(dialog, "[autofocus], [data-close]").at(-1)?.focus();
  const controls = "a[href], button:enabled, input:enabled, textarea:enabled";
  const near = places.flatMap((el) => (!el?.isConnected ? [] : el.matches(controls) ? [/** @type {HTMLElement} */ (el)] : all(el, controls)));
  places = [];
  (near.find((el) => el.checkVisibility()) ?? document.getElementById("main"))?.focus({ preventScroll: true });
}
