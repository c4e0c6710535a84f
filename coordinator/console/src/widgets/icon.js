import icons from "../../vendor/icons.js";
import { h } from "../../vendor/preact.js";
import { html } from "../html.js";

/** @param {{name: string}} props `name` is one of those in tools/vendor.js */
export function Icon({ name }) {
  const shapes = (icons[name] ?? []).map(([tag, attributes]) => h(tag, attributes));
  return html`<svg class="icon icon-${name}" viewBox="0 0 24 24" aria-hidden="true">${shapes}</svg>`;
}
