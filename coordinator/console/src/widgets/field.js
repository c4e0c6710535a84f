import { cloneElement, useId } from "../../vendor/preact.js";
import { html } from "../html.js";

/**
 * Labels its one child, which is an input, a select or a textarea.
 * @param {{label: string, hint?: string, error?: string, children: import("../../vendor/preact.js").VNode<any>}} props
 */
export function Field({ label, hint, error, children }) {
  const id = useId();
  const note = error || hint;
  return html`<div class="field">
    <label for=${id}>${label}</label>
    ${cloneElement(children, { id, "aria-describedby": note ? `${id}-note` : undefined, "aria-invalid": error ? true : undefined })}
    ${note && html`<span id="${id}-note" class=${error ? "field-error" : "field-hint"}>${note}</span>`}
  </div>`;
}

/** @param {{label: string} & Record<string, unknown>} props the others go to the input */
export function Checkbox({ label, ...input }) {
  return html`<label class="checkbox"><input type="checkbox" ...${input} />${label}</label>`;
}
