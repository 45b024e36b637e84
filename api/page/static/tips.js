// Shows an element's details when a pointer, a finger or the keyboard reaches it.

import { byId, closest, targetOf } from "./document.js";
import { exact, localizeText } from "./times.js";

const tip = byId("tip");
const tippable = "[data-tip], time";

/** @type {HTMLElement | null} */
let tipped = null;

/** @param {HTMLElement | null} el */
function showTip(el) {
  if (el === tipped) return;
  tipped?.removeAttribute("aria-describedby");
  tipped = el;
  tip.hidePopover();
  if (!el) return;
  const at = el.dataset.at ?? el.getAttribute("datetime");
  tip.textContent = [localizeText(el.dataset.tip ?? ""), at && exact(new Date(at))].filter(Boolean).join(" ");
  el.setAttribute("aria-describedby", "tip");
  tip.showPopover();
  const box = el.getBoundingClientRect();
  const fitsBelow = box.bottom + tip.offsetHeight + 12 < innerHeight;
  tip.style.top = `${fitsBelow ? box.bottom + 6 : Math.max(0, box.top - tip.offsetHeight - 6)}px`;
  tip.style.left = `${Math.max(8, Math.min(box.left, innerWidth - tip.offsetWidth - 8))}px`;
}

export function runTips() {
  document.addEventListener("pointerover", (event) => showTip(closest(event, tippable)));
  // A tap also moves the focus, to the nearest thing that can take it. That must not hide what the tap has just shown.
  document.addEventListener("focusin", (event) => {
    const el = closest(event, tippable);
    if (el || !targetOf(event).contains(tipped)) showTip(el);
  });
  document.addEventListener("focusout", (event) => closest(event, tippable) === tipped && showTip(null));
  document.addEventListener("keydown", ({ key }) => key === "Escape" && showTip(null));
  for (const type of ["wheel", "touchmove"]) document.addEventListener(type, () => showTip(null), { passive: true });
}
