import { html } from "../html.js";

/** @param {{label: string, tabs: {title: string, href: string, isCurrent: boolean, note?: string}[]}} props */
export function Tabs({ label, tabs }) {
  return html`<nav class="tabs" aria-label=${label}>
    ${tabs.map(
      ({ title, href, isCurrent, note }) =>
        html`<a key=${title} href=${href} aria-current=${isCurrent ? "page" : undefined}>${title}${note && html`<span class="badge">${note}</span>`}</a>`,
    )}
  </nav>`;
}

/**
 * A few choices side by side.
 * @template Value
 * @param {{label: string, choices: [Value, string][], value: Value, onChange: (value: Value) => void}} props
 */
export function Segments({ label, choices, value, onChange }) {
  return html`<div class="segments" role="group" aria-label=${label}>
    ${choices.map(([each, text]) => html`<button type="button" aria-pressed=${each === value} onClick=${() => onChange(each)}>${text}</button>`)}
  </div>`;
}

/**
 * A select with its label beside it, for a toolbar.
 * @param {{label: string, choices: [string, string][], value: string, onChange: (value: string) => void}} props
 */
export function Choice({ label, choices, value, onChange }) {
  const change = (/** @type {Event} */ event) => onChange(/** @type {HTMLSelectElement} */ (event.currentTarget).value);
  return html`<label class="choice"><span>${label}</span><select aria-label=${label} value=${value} onChange=${change}>
    ${choices.map(([each, text]) => html`<option key=${each} value=${each}>${text}</option>`)}
  </select></label>`;
}

/** @param {{label: string, value: string, onChange: (value: string) => void}} props */
export function Search({ label, value, onChange }) {
  const change = (/** @type {Event} */ event) => onChange(/** @type {HTMLInputElement} */ (event.currentTarget).value);
  return html`<input type="search" class="search" aria-label=${label} placeholder=${label} value=${value} onInput=${change} />`;
}

/**
 * Whether each word that was searched for is in one of the texts.
 * @param {string} search
 * @param {(string | null)[]} texts
 */
export function matches(search, texts) {
  const all = texts.join(" ").toLowerCase();
  return search
    .toLowerCase()
    .split(/\s+/)
    .every((word) => all.includes(word));
}
