// The control for each kind of key.
import { useState } from "../../../vendor/preact.js";
import { html } from "../../html.js";
import { readValue } from "../toml/document.js";
import { listOf, numberOrText, writeValue } from "../toml/values.js";
import { Select, TextInput, TextRows } from "./inputs.js";
import { NamedRows } from "./named-rows.js";
import { QueryBuilder } from "./query-builder.js";

/**
 * @typedef {import("../toml/values.js").Value} Value
 * @typedef {object} ControlProps
 * @property {import("./keys.js").Form} form
 * @property {import("../types.js").Key} spec
 * @property {string[]} path within the form's table
 * @property {Value | undefined} value
 * @property {Record<string, unknown>} input for the element that the label is for
 */

const isText = (/** @type {Value} */ value) => typeof value === "string";
const isPlain = (/** @type {Value} */ value) => !(value instanceof Map) && !Array.isArray(value);
const isTexts = (/** @type {Value} */ value) => listOf(value).every(isText);
const isTable = (/** @type {Value} */ value) => value instanceof Map;
const isSecret = (/** @type {Value} */ value) =>
  value instanceof Map && value.size === 1 && isText(value.get("env") ?? value.get("file") ?? false);

/** @type {[string, (props: ControlProps) => unknown, (value: Value) => boolean][]} Kinds, their control, and what that can show. */
const CONTROLS = [
  ["text path duration size field expression integer number", Line, isPlain],
  ["texts fields expressions", Lines, isTexts],
  ["bool choice", Choice, isPlain],
  ["secret", Secret, isSecret],
  ["schema computed aggregates", NamedRows, isTable],
  ["condition", QueryBuilder, isText],
];

/** @param {ControlProps} props a value of another shape than its kind's is shown as TOML */
export function Control(props) {
  const { spec, value } = props;
  const found = CONTROLS.find(
    ([kinds, , shows]) => kinds.split(" ").includes(spec.kind) && (value === undefined || shows(value)),
  );
  return html`<${found?.[1] ?? Toml} ...${props} />`;
}

/** @param {Value | undefined} value */
function shown(value) {
  return value === undefined ? "" : typeof value === "string" ? value : writeValue(value);
}

/** @param {import("../types.js").Key} spec */
function placeholderOf(spec) {
  const [value] = listOf(readValue(spec.default ?? spec.example));
  return value === undefined ? "" : `${spec.default === null ? "e.g. " : ""}${shown(value)}`;
}

/** @param {ControlProps} props */
function Line({ form, spec, path, value, input }) {
  const isNumber = spec.kind === "integer" || spec.kind === "number";
  const suggestions = spec.kind === "field" ? form.fields : form.suggestions?.(path.join("."));
  const type = (/** @type {string} */ typed) =>
    form.set(path, !typed ? undefined : isNumber ? numberOrText(typed) : typed);
  return html`<${TextInput} ...${input} value=${shown(value)} placeholder=${placeholderOf(spec)} suggestions=${suggestions} onType=${type} />`;
}

/** @param {ControlProps} props */
function Lines({ form, spec, path, value, input }) {
  return html`<${TextRows}
    label=${spec.name}
    first=${input}
    values=${listOf(value).map(shown)}
    placeholder=${placeholderOf(spec)}
    suggestions=${spec.kind === "texts" ? spec.choices : form.fields}
    onChange=${(/** @type {string[]} */ values) => form.set(path, values.length ? values : undefined)}
  />`;
}

/** @param {ControlProps} props */
function Choice({ form, spec, path, value, input }) {
  const truths = spec.kind === "bool" ? ["true", "false"] : [];
  const unset =
    spec.default !== null ? `Default (${placeholderOf(spec)})` : spec.need === "optional" ? "Not set" : "Choose…";
  const options = [["", unset], ...[...truths, ...spec.choices].map((choice) => [choice])];
  const choose = (/** @type {string} */ word) =>
    form.set(path, truths.includes(word) ? word === "true" : word || undefined);
  return html`<${Select} ...${input} value=${shown(value)} options=${options} onChoose=${choose} />`;
}

/** @param {ControlProps} props */
function Secret({ form, spec, path, value, input }) {
  const [wanted, want] = useState("env");
  const [[where, name] = [wanted, ""]] = value instanceof Map ? value : [];
  const set = (/** @type {string} */ where, /** @type {Value} */ name) => {
    want(where);
    form.set(path, name ? new Map([[where, name]]) : undefined);
  };
  return html`<div class="entry">
    <${Select} aria-label="Where the node finds the ${spec.name}" value=${where} options=${[
      ["env", "Variable"],
      ["file", "File"],
    ]} onChoose=${(/** @type {string} */ next) => set(next, name)} />
    <${TextInput} ...${input} value=${shown(name)} placeholder=${where === "env" ? "its name, not the secret" : "its path on the node"} onType=${(/** @type {string} */ typed) => set(where, typed)} />
  </div>`;
}

/** @param {ControlProps} props */
function Toml({ form, spec, path, value, input }) {
  const refuse = (/** @type {string} */ typed) =>
    typed && readValue(typed) === undefined ? "This is no TOML value yet, so the plan does not have it." : undefined;
  return html`<${TextInput}
    multiline
    class="code"
    rows="2"
    ...${input}
    value=${value === undefined ? "" : writeValue(value)}
    placeholder=${spec.example}
    refuse=${refuse}
    onType=${(/** @type {string} */ typed) => form.set(path, readValue(typed))}
  />`;
}
