// Times arrive in UTC, and are rewritten here in the viewer's zone and language.

import { all } from "./document.js";

/** @param {Intl.DateTimeFormatOptions} options */
const format = (options) => new Intl.DateTimeFormat(undefined, { hourCycle: "h23", ...options }).format;
const clock = /** @type {const} */ ({ hour: "2-digit", minute: "2-digit" });
const date = /** @type {const} */ ({ month: "short", day: "numeric" });
const today = format({ ...clock, second: "2-digit" });
const thisYear = format({ ...date, ...clock, second: "2-digit" });
const otherYear = format({ ...date, year: "numeric", ...clock });
const tick = format(clock);
const dayTick = format({ ...date, ...clock });

export const exact = format({ dateStyle: "medium", timeStyle: "long" });

/** @param {Date} time */
export function brief(time) {
  const now = new Date();
  if (time.toDateString() === now.toDateString()) return today(time);
  return time.getFullYear() === now.getFullYear() ? thisYear(time) : otherYear(time);
}

/** @param {ParentNode} root */
export function localize(root) {
  for (const el of all(root, "time[datetime]")) el.textContent = brief(new Date(el.getAttribute("datetime") ?? ""));
  for (const el of all(root, "[data-tick]")) {
    el.textContent = ("days" in el.dataset ? dayTick : tick)(new Date(el.dataset.tick ?? ""));
  }
}

/**
 * localizeText does the same for the times inside a message.
 * @param {string} text
 */
export function localizeText(text) {
  return text.replace(/(\d{4}-\d\d-\d\d) (\d\d:\d\d:\d\d) UTC/g, (whole, day, time) => {
    const parsed = new Date(`${day}T${time}Z`);
    return isNaN(parsed.getTime()) ? whole : brief(parsed);
  });
}
