import { useId, useLayoutEffect, useRef, useState } from "../../../vendor/preact.js";
import { html } from "../../html.js";
import { Button } from "../../widgets/button.js";

/** @typedef {{currentTarget: HTMLInputElement}} InputEvent */

/**
 * Text that is passed on as it is typed. What is typed stays, however the value comes back written, until something
 * else changes that. Emptiness waits for the end, so that retyping a key keeps its line and its comment.
 * @param {object} props the others go to the element
 * @param {string} props.value
 * @param {(typed: string) => void} props.onType
 * @param {(typed: string) => string | undefined} [props.refuse] says why a text cannot be passed on
 * @param {boolean} [props.waits] it is passed on only at Enter, or when it loses the focus
 * @param {boolean} [props.multiline]
 * @param {(string | import("../types.js").Field)[]} [props.suggestions]
 */
export function TextInput({ value, onType, refuse, waits, multiline, suggestions, ...rest }) {
  const [typed, setTyped] = useState(/** @type {string | undefined} */ (undefined));
  const isOwnChange = useRef(false);
  const list = useId();
  const refusal = typed === undefined || typed === value ? undefined : refuse?.(typed);
  useLayoutEffect(() => void (isOwnChange.current || setTyped(undefined)), [value]);
  useLayoutEffect(() => void (isOwnChange.current = false));

  const type = (/** @type {InputEvent} */ { currentTarget: { value: now } }) => {
    setTyped(now);
    if (waits || !now || refuse?.(now)) return;
    isOwnChange.current = true;
    onType(now);
  };
  const finish = (/** @type {InputEvent} */ { currentTarget: { value: now } }) => {
    if (typed === undefined || (now !== value && refuse?.(now))) return;
    setTyped(undefined);
    if (now !== value && (waits || !now)) onType(now);
  };
  const press = (/** @type {KeyboardEvent & InputEvent} */ event) => {
    if (event.key !== "Enter" || multiline) return;
    // A form around it would be sent before it has this text.
    event.preventDefault();
    finish(event);
  };
  return html`<${multiline ? "textarea" : "input"}
      value=${typed ?? value}
      list=${suggestions?.length ? list : undefined}
      autocomplete="off"
      spellcheck=${false}
      ...${rest}
      ...${refusal ? { "aria-invalid": true } : {}}
      onInput=${type}
      onBlur=${finish}
      onKeyDown=${press}
    />
    ${
      suggestions &&
      html`<datalist id=${list}>
        ${suggestions.map((it) => (typeof it === "string" ? html`<option value=${it} />` : html`<option value=${it.name}>${it.type}</option>`))}
      </datalist>`
    }
    ${refusal && html`<span class="field-error" role="alert">${refusal}</span>`}`;
}

/**
 * A row for each text, and an empty one for the next.
 * @param {object} props
 * @param {string} props.label
 * @param {string[]} props.values
 * @param {(values: string[], changedAt: number) => void} props.onChange
 * @param {string} [props.placeholder]
 * @param {Record<string, unknown>} [props.first] for the first row's input
 * @param {(string | import("../types.js").Field)[]} [props.suggestions]
 */
export function TextRows({ label, values, onChange, placeholder, first, suggestions }) {
  const change = (/** @type {number} */ index, /** @type {string} */ typed) =>
    onChange(typed ? values.toSpliced(index, 1, typed) : values.toSpliced(index, 1), index);
  const unused = suggestions?.filter((it) => !values.includes(typeof it === "string" ? it : it.name));
  const row = (/** @type {string} */ value, /** @type {number} */ index) => html`<div class="entry">
    <${TextInput}
      value=${value}
      placeholder=${values.length ? "Add another" : placeholder}
      suggestions=${unused}
      onType=${(/** @type {string} */ typed) => change(index, typed)}
      ...${index === 0 && first ? first : { "aria-label": `${label} ${index + 1}` }}
    />
    ${index < values.length && html`<${Button} small kind="quiet" icon="x" label="Remove ${value}" onClick=${() => change(index, "")} />`}
  </div>`;
  return html`<div class="entries">${[...values, ""].map(row)}</div>`;
}

/**
 * @param {object} props the others go to the element
 * @param {string} props.value it is offered too, if it is none of the options
 * @param {string[][]} props.options each a value, and its text if that differs
 * @param {(value: string) => void} props.onChoose
 */
export function Select({ value, options, onChoose, ...rest }) {
  const all = options.some(([option]) => option === value) ? options : [...options, [value]];
  return html`<select ...${rest} value=${value} onChange=${(/** @type {InputEvent} */ event) => onChoose(event.currentTarget.value)}>
    ${all.map(([option, text = option]) => html`<option value=${option}>${text}</option>`)}
  </select>`;
}
