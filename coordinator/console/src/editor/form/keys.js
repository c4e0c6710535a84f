// A form for a table of a plan, made from what its keys say of themselves.
import { useId, useLayoutEffect, useState } from "../../../vendor/preact.js";
import { html } from "../../html.js";
import { Segments } from "../../widgets/choices.js";
import { keyOf } from "../checking.js";
import { readDocument } from "../toml/document.js";
import { removeKey, renameKey, setKey } from "../toml/edits.js";
import { valueAt } from "../toml/values.js";
import { describe, Sentence } from "../words.js";
import { Control } from "./controls.js";

/**
 * @typedef {import("../toml/values.js").Value} Value
 * @typedef {import("../types.js").Key} Key
 * @typedef {import("../../html.js").Children} Children
 * @typedef {ReturnType<typeof formFor>} Form
 */

/**
 * @param {object} parts
 * @param {import("../toml/values.js").Table} parts.table
 * @param {string[]} parts.path where that is in the text
 * @param {import("../editor.js").Edit} parts.edit
 * @param {string[]} parts.fieldTypes
 * @param {import("../types.js").Field[]} [parts.fields] those that its keys can name
 * @param {import("../types.js").Mistake} [parts.mistake]
 * @param {(key: string) => string[] | undefined} [parts.suggestions]
 */
export function formFor({ path: base, edit, fields = [], mistake, ...rest }) {
  /** @type {(text: string, path: string[]) => string} A table that is left empty goes too. */
  const unset = (text, path) => {
    const [shorter, parent] = [removeKey(text, [...base, ...path]), path.slice(0, -1)];
    const left = parent.length ? valueAt(readDocument(shorter).root, [...base, ...parent]) : undefined;
    return left instanceof Map && left.size === 0 ? unset(shorter, parent) : shorter;
  };
  return {
    ...rest,
    fields,
    mistake,
    wrongKey: mistake && keyOf(mistake),
    /** @type {(path: string[], value: Value | undefined) => void} */
    set: (path, value) =>
      value === undefined
        ? edit((text) => unset(text, path))
        : edit((text) => setKey(text, [...base, ...path], value), [...base, ...path].join(".")),
    /** @type {(path: string[], name: string) => void} */
    rename: (path, name) => edit((text) => renameKey(text, [...base, ...path], name)),
  };
}

/**
 * The first `shown` keys and all that are needed; the others are folded away.
 * @param {{form: Form, keys: Key[], path?: string[], shown?: number}} props
 * @returns {Children}
 */
export function Keys({ form, keys, path = [], shown = keys.length }) {
  const given = (/** @type {string} */ name) => valueAt(form.table, [...path, name]);
  const applies = (/** @type {Key} */ { name, only_with: other }) => {
    const word = other && given(other.key);
    if (!other || given(name) !== undefined) return true;
    return other.words.length ? other.words.some((it) => it === word) : word !== undefined && word !== false;
  };
  const alternatives = keys.filter((key) => key.need === "alternative" && applies(key));
  const row = (/** @type {Key} */ spec) =>
    spec.need !== "alternative"
      ? html`<${KeyRow} key=${spec.name} form=${form} spec=${spec} path=${[...path, spec.name]} />`
      : spec === alternatives[0] &&
        html`<${Alternatives} key="alternatives" form=${form} keys=${alternatives} path=${path} />`;
  const isFolded = (/** @type {Key} */ key) =>
    key.need === "optional" && keys.indexOf(key) >= shown && keys.length > shown + 1;
  const [main, more] = [false, true].map((folded) => keys.filter((key) => applies(key) && isFolded(key) === folded));
  return html`${main.map(row)}
  ${more.length > 0 && html`<${Fold} title="More settings" form=${form} paths=${more.map(({ name }) => [...path, name])}>${more.map(row)}<//>`}`;
}

/**
 * It opens by itself for a key that is set or wrong.
 * @param {{title: Children, form: Form, paths: string[][], children: Children}} props
 */
export function Fold({ title, form, paths, children }) {
  const matters = paths.some((path) => valueAt(form.table, path) !== undefined || isWithin(form.wrongKey, path));
  const [isOpen, setOpen] = useState(matters);
  useLayoutEffect(() => void (matters && setOpen(true)), [matters]);
  return html`<details class="fold" open=${isOpen} onToggle=${(/** @type {{currentTarget: HTMLDetailsElement}} */ event) => setOpen(event.currentTarget.open)}>
    <summary>${title}</summary>
    ${isOpen && html`<div class="keys">${children}</div>`}
  </details>`;
}

/**
 * Rows for the keys that a table has and should not, so that they can be removed.
 * @param {{form: Form, known: string[], path?: string[]}} props
 * @returns {Children}
 */
export function UnknownKeys({ form, known, path = [] }) {
  const table = valueAt(form.table, path);
  const names = table instanceof Map ? [...table.keys()].filter((name) => !known.includes(name)) : [];
  const spec = {
    kind: "any",
    need: "optional",
    example: "",
    help: "No such key is known. Empty it to remove it.",
    keys: [],
  };
  return names.map(
    (name) => html`<${KeyRow} key=${name} form=${form} spec=${{ ...spec, name }} path=${[...path, name]} />`,
  );
}

/** @param {{form: Form, keys: Key[], path: string[]}} props exactly one of the keys is to be set */
function Alternatives({ form, keys, path }) {
  const set = keys.filter(({ name }) => valueAt(form.table, [...path, name]) !== undefined);
  const [wanted, want] = useState((set[0] ?? keys[0]).name);
  const open = set.length ? set : [keys.find(({ name }) => name === wanted) ?? keys[0]];
  const choose = (/** @type {string} */ name) => {
    want(name);
    for (const other of set.filter((it) => it.name !== name)) form.set([...path, other.name], undefined);
  };
  return html`<div class="alternatives">
    ${keys.length > 1 && html`<${Segments} label="One of" value=${open[0].name} choices=${keys.map(({ name }) => [name, name])} onChange=${choose} />`}
    ${open.map((spec) => html`<${KeyRow} key=${spec.name} form=${form} spec=${spec} path=${[...path, spec.name]} />`)}
  </div>`;
}

/**
 * @param {{form: Form, spec: Key, path: string[]}} props
 * @returns {Children}
 */
function KeyRow({ form, spec, path }) {
  const id = useId();
  const value = valueAt(form.table, path);
  const [wantsTable, setWantsTable] = useState(spec.kind === "table");
  const isTable = spec.keys.length > 0 && (value instanceof Map || (value === undefined && wantsTable));
  const isWrong = isTable ? form.wrongKey === path.join(".") : isWithin(form.wrongKey, path);
  const note = html`<span id="${id}-note" class=${isWrong ? "field-error" : "field-hint"}>
    <${Sentence} text=${isWrong && form.mistake ? describe(form.mistake) : spec.help} />
  </span>`;
  const inner =
    isTable &&
    html`<${Keys} form=${form} keys=${spec.keys} path=${path} shown=${3} />
    <${UnknownKeys} form=${form} path=${path} known=${spec.keys.map(({ name }) => name)} />`;
  if (isTable && spec.kind === "table") {
    return html`<${Fold} title=${html`<code>${spec.name}</code>`} form=${form} paths=${[path]}>${note}${inner}<//>`;
  }
  const toggle = () => {
    setWantsTable(!isTable);
    if (value !== undefined) form.set(path, undefined);
  };
  const input = { id, "aria-describedby": `${id}-note`, "aria-invalid": isWrong || undefined };
  return html`<div class="field key" data-key=${path.join(".")}>
    <div class="key-head">
      <label for=${id}>${spec.name}</label>
      ${spec.need === "required" && html`<span class="field-hint">required</span>`}
      ${spec.keys.length > 0 && spec.kind !== "table" && html`<button type="button" class="link" onClick=${toggle}>${isTable ? "one value" : spec.keys.map(({ name }) => name).join(", ")}</button>`}
    </div>
    ${isTable ? html`<div class="keys inner">${inner}</div>` : html`<${Control} form=${form} spec=${spec} path=${path} value=${value} input=${input} />`}
    ${note}
  </div>`;
}

/**
 * @param {string | undefined} key
 * @param {string[]} path
 */
function isWithin(key, path) {
  return key !== undefined && `${key}.`.startsWith(`${path.join(".")}.`);
}
