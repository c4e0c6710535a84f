import { html } from "../html.js";
import { Store, useStore } from "../store.js";
import { Icon } from "./icon.js";
import { TONE_ICONS } from "./notice.js";

/** @typedef {{id: number, content: import("../html.js").Children, tone: import("./notice.js").Tone | "busy"}} Toast */

const MAX_TOASTS = 4;
const SHOWN_MS = 8000;

const toasts = new Store(/** @type {Toast[]} */ ([]));
let lastId = 0;

/**
 * Says something in the corner. What is "bad" or "busy" stays until it is dismissed or replaced.
 * @param {Toast["content"]} content
 * @param {Toast["tone"]} [tone]
 * @param {number} [id] of the toast to replace
 * @returns {number} its id
 */
export function toast(content, tone = "good", id = ++lastId) {
  const others = toasts.value.filter((other) => other.id !== id);
  toasts.set([...others, { id, content, tone }].sort((a, b) => a.id - b.id).slice(-MAX_TOASTS));
  if (tone !== "bad" && tone !== "busy") setTimeout(() => dismiss(id), SHOWN_MS);
  return id;
}

/** @param {number} id */
export function dismiss(id) {
  toasts.set(toasts.value.filter((other) => other.id !== id));
}

/** @param {number} id */
export function isShown(id) {
  return toasts.value.some((other) => other.id === id);
}

export function Toasts() {
  return html`<div class="toasts" role="status">
    ${useStore(toasts).map(
      ({ id, content, tone }) => html`<div key=${id} class="toast ${tone}">
        <${Icon} name=${tone === "busy" ? "loader-circle" : TONE_ICONS[tone]} />
        <div>${content}</div>
        <button class="button quiet small bare" aria-label="Dismiss" onClick=${() => dismiss(id)}><${Icon} name="x" /></button>
      </div>`,
    )}
  </div>`;
}
