// What the other scripts share: the frame's elements, and whom the tab was opened as.

/**
 * byId returns an element that the frame always has.
 * @param {string} id
 */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * all returns the elements under root that match.
 * @param {ParentNode} root
 * @param {string} selector
 */
export const all = (root, selector) => /** @type {HTMLElement[]} */ ([...root.querySelectorAll(selector)]);

/**
 * targetOf returns the element that an event is about.
 * @param {Event} event
 */
export const targetOf = (event) => /** @type {HTMLElement} */ (event.target);

/**
 * closest returns the nearest element around an event's target that matches.
 * @param {Event} event
 * @param {string} selector
 */
export const closest = (event, selector) => /** @type {HTMLElement | null} */ (targetOf(event).closest(selector));

// Tabs share one cookie. Each request says whom this tab's header names, and the server refuses it if that is someone else.
export const person = all(document, "[data-person]")[0]?.dataset.person ?? "";
export const personHeader = { "Tablelock-Person": encodeURIComponent(person) };
