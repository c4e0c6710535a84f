import { useState } from "../../../vendor/preact.js";
import { html } from "../../html.js";
import { Button } from "../../widgets/button.js";
import { Segments } from "../../widgets/choices.js";
import { constantFor, OPERATORS, readCondition, writeCondition } from "../conditions.js";
import { Select, TextInput, TextRows } from "./inputs.js";

/**
 * @typedef {import("../conditions.js").Group} Group
 * @typedef {import("../conditions.js").Rule} Rule
 * @typedef {import("../types.js").Field} Field
 */

/** Groups are offered down to this depth. */
const MAX_DEPTH = 2;
/** @type {import("../conditions.js").Constant} It has yet to be typed, unlike an empty text. */
const BLANK = { kind: "bare", text: "" };
/** @type {Rule} */
const NEW_RULE = { field: "", operator: "=", values: [] };

/** @param {import("./controls.js").ControlProps} props */
export function QueryBuilder({ form, spec, path, value, input }) {
  const sql = typeof value === "string" ? value : "";
  // Rules that are not yet whole are in no SQL, so they are held here for as long as that is theirs.
  const [held, hold] = useState(/** @type {{sql: string, group: Group} | undefined} */ (undefined));
  const [wantsSql, setWantsSql] = useState(() => !readCondition(sql));
  const group = held?.sql === sql ? held.group : readCondition(sql);
  const change = (/** @type {Group} */ next) => {
    hold({ sql: writeCondition(next), group: next });
    form.set(path, writeCondition(next) || undefined);
  };
  const type = (/** @type {string} */ typed) => {
    setWantsSql(true);
    form.set(path, typed || undefined);
  };
  const showsRules = group && !wantsSql;
  return html`<div class="query" role="group" aria-label="Condition of ${spec.name}">
    ${
      group &&
      html`<${Segments} label="How it is shown" value=${wantsSql} choices=${[
        [false, "Rules"],
        [true, "SQL"],
      ]} onChange=${setWantsSql} />`
    }
    ${
      showsRules
        ? html`<${GroupRows} group=${group.items.length ? group : { ...group, items: [NEW_RULE] }} depth=${0} fields=${form.fields} onChange=${change} />
            ${sql && html`<code class="query-sql">${sql}</code>`}`
        : html`<${TextInput} multiline class="code" rows="3" ...${input} value=${sql} onType=${type} />`
    }
    ${!group && html`<span class="field-hint">Rules cannot show this condition, so it stays SQL.</span>`}
  </div>`;
}

/**
 * @param {{group: Group, depth: number, fields: Field[], onChange: (group: Group) => void}} props
 * @returns {import("../../html.js").Children}
 */
function GroupRows({ group, depth, fields, onChange }) {
  const { joiner, items } = group;
  /** @type {(index: number, ...replacement: (Rule | Group)[]) => void} */
  const replace = (index, ...replacement) => onChange({ joiner, items: items.toSpliced(index, 1, ...replacement) });
  const row = (/** @type {Rule | Group} */ item, /** @type {number} */ index) =>
    "items" in item
      ? html`<${GroupRows} group=${item} depth=${depth + 1} fields=${fields} onChange=${(/** @type {Group} */ next) => replace(index, ...(next.items.length ? [next] : []))} />`
      : html`<${RuleRow} rule=${item} fields=${fields} onChange=${(/** @type {Rule} */ next) => replace(index, next)} onRemove=${() => replace(index)} />`;
  const inner = () => replace(items.length, { joiner: joiner === "AND" ? "OR" : "AND", items: [NEW_RULE] });
  return html`<div class="query-group" role="group" aria-label=${depth ? "Group of rules" : "Rules"}>
    ${
      (items.length > 1 || depth > 0) &&
      html`<${Select} class="joiner" aria-label="Which rules must hold" value=${joiner} options=${[
        ["AND", "All of these"],
        ["OR", "Any of these"],
      ]} onChoose=${(/** @type {Group["joiner"]} */ next) => onChange({ joiner: next, items })} />`
    }
    ${items.map(row)}
    <div class="row">
      <${Button} small kind="quiet" icon="plus" label="Add a rule" onClick=${() => replace(items.length, NEW_RULE)}>Rule<//>
      ${depth < MAX_DEPTH && html`<${Button} small kind="quiet" icon="plus" label="Add a group" onClick=${inner}>Group<//>`}
    </div>
  </div>`;
}

/** @param {{rule: Rule, fields: Field[], onChange: (rule: Rule) => void, onRemove: () => void}} props */
function RuleRow({ rule, fields, onChange, onRemove }) {
  const { field, operator, values } = rule;
  const typeOf = (/** @type {string} */ name) => fields.find((it) => it.name === name)?.type;
  const needed = OPERATORS.get(operator)?.values ?? 0;
  const constant = (/** @type {string} */ typed) =>
    typed || typeOf(field) === "text" ? constantFor(typed, operator, typeOf(field)) : BLANK;
  /** With another field or operator, the same typing may mean another constant. */
  const retarget = (/** @type {string} */ field, /** @type {string} */ operator) => {
    const isKnown = typeOf(field) !== undefined || OPERATORS.get(operator)?.isText;
    const again = values.map((it) => (it.text && isKnown ? constantFor(it.text, operator, typeOf(field)) : it));
    onChange({ field, operator, values: again });
  };
  const slots = needed === Infinity ? [] : Array.from({ length: needed }, (_, index) => values[index] ?? BLANK);
  const slot = (/** @type {import("../conditions.js").Constant} */ { kind, text }, /** @type {number} */ index) =>
    html`<${TextInput}
      aria-label=${index ? "Upper value" : "Value"}
      placeholder=${kind === "text" ? "empty text" : typeOf(field) === "timestamp" ? "2026-03-01 12:00:00" : "value"}
      value=${text}
      suggestions=${typeOf(field) === "bool" ? ["true", "false"] : undefined}
      onType=${(/** @type {string} */ typed) => onChange({ ...rule, values: slots.with(index, constant(typed)) })}
    />`;
  const listed = values.filter((it) => it !== BLANK);
  const relist = (/** @type {string[]} */ texts, /** @type {number} */ at) =>
    onChange({
      ...rule,
      values: listed.toSpliced(at, 1, ...(texts.length < listed.length ? [] : [constant(texts[at])])),
    });
  return html`<div class="rule ${needed > 1 ? "tall" : ""}">
    <${TextInput} aria-label="Field" placeholder="field" value=${field} suggestions=${fields} onType=${(/** @type {string} */ name) => retarget(name, operator)} />
    <${Select} aria-label="Operator" value=${operator} options=${[...OPERATORS].map(([sql, { label }]) => [sql, label])} onChoose=${(/** @type {string} */ sql) => retarget(field, sql)} />
    <div class="rule-values">
      ${slots.map(slot)}
      ${needed === Infinity && html`<${TextRows} label="Value" placeholder="value" values=${listed.map(({ text }) => text)} onChange=${relist} />`}
    </div>
    <${Button} small kind="quiet" icon="x" label="Remove the rule" onClick=${onRemove} />
  </div>`;
}
