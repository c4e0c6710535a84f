import { useLayoutEffect, useRef } from "../../../vendor/preact.js";
import { plural } from "../../format.js";
import { html } from "../../html.js";
import { Button } from "../../widgets/button.js";
import { freeName } from "../stages.js";
import { writeValue } from "../toml/values.js";
import { Select, TextInput } from "./inputs.js";

const FUNCTIONS = ["avg", "min", "max", "sum"];

/**
 * A table of fields: a schema, with a type for each name; or computed fields or aggregates, with an expression.
 * @param {import("./controls.js").ControlProps} props
 */
export function NamedRows({ form, spec, path, value, input }) {
  const rows = value instanceof Map ? [...value] : [];
  const names = rows.map(([name]) => name);
  const isSchema = spec.kind === "schema";
  const frame = useRef(/** @type {HTMLElement | null} */ (null));
  const focusAt = useRef(/** @type {string | undefined} */ (undefined));
  useLayoutEffect(() => {
    const wanted = focusAt.current && frame.current?.querySelector(focusAt.current);
    focusAt.current = undefined;
    if (wanted instanceof HTMLElement) wanted.focus();
    if (wanted instanceof HTMLInputElement) wanted.select();
  });

  const numbers = form.fields.filter(({ type }) => ["int", "float", "json"].includes(type));
  const calls = [
    "count(*)",
    ...numbers.flatMap(({ name }) => (/^\w+$/.test(name) ? FUNCTIONS.map((it) => `${it}(${name})`) : [])),
  ];
  const inferred = isSchema && !rows.length ? form.fields.filter(({ type }) => form.fieldTypes.includes(type)) : [];
  const add = () => {
    focusAt.current = `.entry:nth-child(${rows.length + 1}) input`;
    form.set([...path, freeName("field", names)], isSchema ? "text" : spec.kind === "aggregates" ? "count(*)" : "");
  };
  const raise = (/** @type {number} */ index) => {
    focusAt.current = `.entry:nth-child(${index}) ${index > 1 ? ".raise" : "input"}`;
    form.set(path, new Map(rows.toSpliced(index - 1, 2, rows[index], rows[index - 1])));
  };
  const row = (
    /** @type {[string, import("../toml/values.js").Value]} */ [name, given],
    /** @type {number} */ index,
  ) => {
    const at = [...path, name];
    const shown = typeof given === "string" ? given : writeValue(given);
    const isWrong = form.wrongKey === at.join(".") || undefined;
    const refuse = (/** @type {string} */ typed) =>
      !typed ? "It needs a name." : names.includes(typed) ? "Another field has that name." : undefined;
    return html`<div class="entry named ${spec.kind}">
      <${TextInput} waits aria-label="Name of field ${index + 1}" value=${name} refuse=${refuse} onType=${(/** @type {string} */ typed) => form.rename(at, typed)} />
      ${
        isSchema
          ? html`<${Select} aria-label="Type of ${name}" aria-invalid=${isWrong} value=${shown} options=${form.fieldTypes.map((it) => [it])} onChoose=${(/** @type {string} */ type) => form.set(at, type)} />`
          : html`<${TextInput} class="code" aria-label="Expression of ${name}" aria-invalid=${isWrong} placeholder="SQL" value=${shown} suggestions=${spec.kind === "aggregates" ? calls : form.fields} onType=${(/** @type {string} */ sql) => form.set(at, sql)} />`
      }
      ${isSchema && html`<button type="button" class="button quiet small bare raise" aria-label="Move ${name} up" title="Move up" disabled=${index === 0} onClick=${() => raise(index)}>↑</button>`}
      <${Button} small kind="quiet" icon="x" label="Remove ${name}" onClick=${() => form.set(at, undefined)} />
    </div>`;
  };
  return html`<div class="entries" ref=${frame} role="group" aria-label=${spec.name} aria-describedby=${input["aria-describedby"]}>
    ${rows.map(row)}
    <div class="row">
      <${Button} small icon="plus" label="Add a field to ${spec.name}" onClick=${add}>Add a field<//>
      ${
        inferred.length > 0 &&
        html`<${Button} small onClick=${() => form.set(path, new Map(inferred.map(({ name, type }) => [name, type])))}>Declare the ${plural(inferred.length, "field")} found<//>`
      }
    </div>
  </div>`;
}
