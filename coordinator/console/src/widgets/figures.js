import { percent } from "../format.js";
import { html } from "../html.js";

/** @typedef {import("../html.js").Children} Children */

/** @param {{tiles: {title: string, value: Children, note?: Children, tone?: string}[]}} props */
export function Tiles({ tiles }) {
  return html`<dl class="tiles">
    ${tiles.map(
      ({ title, value, note, tone = "" }) => html`<div class="card tile ${tone}">
        <dt>${title}</dt>
        <dd><strong>${value}</strong><small>${note}</small></dd>
      </div>`,
    )}
  </dl>`;
}

/** @param {number} share of something that should not be used up */
export function toneOfShare(share) {
  return share >= 0.95 ? "bad" : share >= 0.8 ? "warn" : "";
}

/** @param {{share: number | null | undefined}} props */
export function Meter({ share }) {
  if (share == null) return percent(share);
  return html`<span class="meter ${toneOfShare(share)}"><i><b style=${{ width: percent(Math.min(share, 1)) }} /></i>${percent(share)}</span>`;
}
