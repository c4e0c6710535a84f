import { html } from "../html.js";

/** @type {Record<import("./notice.js").Tone, string[]>} */
const STATES = {
  good: ["up", "running", "done"],
  warn: ["suspect", "draining", "degraded", "paused", "cut-off"],
  bad: ["down", "failed", "unreachable"],
  info: ["starting", "finished", "queued", "moving", "leaving"],
};

/** @param {string} state of a node, a plan, an instance or an operation */
function toneOf(state) {
  return Object.entries(STATES).find(([, states]) => states.includes(state))?.[0] ?? "";
}

/** @param {{tone?: string, title?: string, children: import("../html.js").Children}} props */
export function Badge({ tone = "", title, children }) {
  return html`<span class="badge ${tone}" title=${title}>${children}</span>`;
}

/** @param {{state: string}} props */
export function Status({ state }) {
  return html`<span class="badge status ${toneOf(state)}">${state}</span>`;
}
