import { useEffect } from "../../vendor/preact.js";
import { messageOf } from "../api.js";
import { html } from "../html.js";
import { Notice } from "./notice.js";
import { Words } from "./words.js";

/** @typedef {import("../html.js").Children} Children */

/**
 * @param {object} props
 * @param {string} props.title
 * @param {Children} [props.badge] beside the title
 * @param {Children} [props.subtitle]
 * @param {Children} [props.actions]
 * @param {string} [props.class]
 * @param {Children} [props.children]
 */
export function Page({ title, badge, subtitle, actions, class: extra = "", children }) {
  useEffect(() => void (document.title = `${title} · Garua`), [title]);
  return html`<div class="page ${extra}">
    <header class="page-header">
      <div>
        <div class="row"><h1>${title}</h1>${badge}</div>
        ${subtitle && html`<p class="muted">${subtitle}</p>`}
      </div>
      <div class="row">${actions}</div>
    </header>
    ${children}
  </div>`;
}

/** @param {{title?: string, actions?: Children, flush?: boolean, class?: string, children?: Children}} props `flush` has no padding, as for a table */
export function Card({ title, actions, flush, class: extra = "", children }) {
  return html`<section class="card ${extra}" aria-label=${title}>
    ${title && html`<header class="card-header"><h2>${title}</h2><div class="row">${actions}</div></header>`}
    ${flush ? children : html`<div class="card-body">${children}</div>`}
  </section>`;
}

/**
 * Says why a request was refused. That the coordinator does not answer is said once, by the banner.
 * @param {{error: import("../api.js").ApiError | undefined}} props
 */
export function Refusal({ error }) {
  return error && error.status !== 0 ? html`<${Notice} tone="bad"><${Words} text=${messageOf(error)} /><//>` : null;
}
