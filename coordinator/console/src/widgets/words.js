import { html } from "../html.js";

/**
 * A message of the coordinator's, which has names in backticks.
 * @param {{text: string | null | undefined}} props
 */
export function Words({ text }) {
  return (text ?? "")
    .split(/`([^`]+)`/)
    .map((part, index) => (index % 2 ? html`<code class="name">${part}</code>` : part));
}
