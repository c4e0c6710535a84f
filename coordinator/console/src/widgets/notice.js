import { html } from "../html.js";
import { Icon } from "./icon.js";

/** @typedef {"good" | "warn" | "bad" | "info"} Tone */

/** @type {Record<Tone, string>} */
export const TONE_ICONS = { good: "circle-check", warn: "triangle-alert", bad: "circle-alert", info: "info" };

/** @param {{tone?: Tone, children: import("../html.js").Children}} props */
export function Notice({ tone = "info", children }) {
  return html`<div class="notice ${tone}" role=${tone === "bad" ? "alert" : undefined}>
    <${Icon} name=${TONE_ICONS[tone]} />
    <div>${children}</div>
  </div>`;
}
