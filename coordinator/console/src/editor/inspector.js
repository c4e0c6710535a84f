// The form of the selected stage, or else of the plan.
import { useId, useLayoutEffect, useRef } from "../../vendor/preact.js";
import { html } from "../html.js";
import { useList } from "../polling.js";
import { can } from "../roles.js";
import { Button } from "../widgets/button.js";
import { Icon } from "../widgets/icon.js";
import { Notice } from "../widgets/notice.js";
import { keyOf } from "./checking.js";
import { Select, TextInput } from "./form/inputs.js";
import { formFor, Keys, UnknownKeys } from "./form/keys.js";
import { StageKeys } from "./form/stage-keys.js";
import { isName, NAME_RULE, outputsFor, SECTIONS } from "./stages.js";
import { findType, ROLE_ICONS } from "./types.js";
import { describe, Sentence } from "./words.js";

/**
 * @typedef {import("./stages.js").Stage} Stage
 * @typedef {{editor: import("./editor.js").Editor, catalog: import("./types.js").StageTypes}} Props
 */

/** @param {Props & {onSave: (stage: Stage) => void}} props */
export function Inspector({ editor, catalog, onSave }) {
  const { selected, stages } = editor;
  const frame = useRef(/** @type {HTMLElement | null} */ (null));
  const nodes = useList("/v1/nodes").data ?? [];
  const sites = useList("/v1/sites").data ?? [];
  useLayoutEffect(
    () => void (editor.focusRequest && frame.current?.querySelector("input")?.focus()),
    [editor.focusRequest],
  );

  /** @type {Record<string, string[]>} */
  const places = {
    start_on: nodes.map(({ name }) => name),
    "place.node": nodes.map(({ name }) => name),
    "place.site": [...new Set(nodes.map(({ site }) => site))],
    "place.label": [...new Set(nodes.flatMap(({ labels }) => labels))],
    "each.label": [...new Set(sites.flatMap(({ labels }) => labels))],
  };
  // By its position, so that renaming a stage keeps its form and the focus.
  const identity = selected && `${selected.role} ${selected.type} ${stages.indexOf(selected)}`;
  return html`<section ref=${frame} class="card inspector" aria-label="Settings" inert=${Boolean(editor.fault)}>
    ${
      selected
        ? html`<${StageForm} key=${identity} editor=${editor} catalog=${catalog} stage=${selected} places=${places} onSave=${onSave} />`
        : html`<${PlanForm} editor=${editor} catalog=${catalog} />`
    }
  </section>`;
}

/** @param {Props} props */
function PlanForm({ editor, catalog }) {
  const mistake = editor.mistakes.find(({ stage }) => !stage);
  const form = formFor({ table: editor.document.root, path: [], edit: editor.edit, fieldTypes: [], mistake });
  return html`<header><h2>Plan</h2></header>
    <div class="keys">
      <${UnknownKeys} form=${form} known=${[...SECTIONS, ...catalog.plan_keys.map(({ name }) => name)]} />
      <${Keys} form=${form} keys=${catalog.plan_keys} shown=${2} />
      ${editor.check?.notes.map((note) => html`<${Notice} tone="warn"><${Sentence} text=${note} /><//>`)}
    </div>`;
}

/** @param {Props & {stage: Stage, places: Record<string, string[]>, onSave: (stage: Stage) => void}} props */
function StageForm({ editor, catalog, stage, places, onSave }) {
  const { name, role, table, path } = stage;
  const id = useId();
  const type = findType(catalog, role, stage.type);
  const checked = editor.check?.stages.find((it) => it.name === name);
  const mistake = editor.mistakes.find((it) => it.stage === name);
  // A source has fields only while it is sound, and its form must not lose them with each slip.
  const known = useRef(checked?.takes);
  if (checked && (checked.takes.length || !checked.problem)) known.current = checked.takes;
  const suggestions = (/** @type {string} */ key) => places[key];
  const form = formFor({
    table,
    path,
    edit: editor.edit,
    fieldTypes: catalog.field_types,
    fields: known.current,
    mistake,
    suggestions,
  });
  const refuse = (/** @type {string} */ typed) =>
    !isName(typed)
      ? NAME_RULE
      : editor.stages.some((it) => it.name === typed)
        ? "Another stage has that name."
        : undefined;
  const types = catalog.types.filter((it) => it.role === role).map((it) => [it.name]);
  const isAtKey = mistake && type && keyOf(mistake);

  return html`<header class=${role}>
      <${Icon} name=${ROLE_ICONS[role]} />
      <h2>${stage.type} <span class="muted">${role}</span></h2>
      ${role !== "operator" && type && can("operator") && html`<${Button} small kind="quiet" icon="bookmark" label="Save for other plans" onClick=${() => onSave(stage)} />`}
      <${Button} small kind="quiet" icon="trash-2" label="Remove the stage" onClick=${() => editor.remove(stage)} />
      <${Button} small kind="quiet" icon="x" label="Show the plan's settings" onClick=${() => editor.select(undefined)} />
    </header>
    <div class="keys">
      ${type && html`<p class="muted"><${Sentence} text=${type.summary} /></p>`}
      ${mistake && !isAtKey && html`<${Notice} tone="bad"><${Sentence} text=${describe(mistake)} /><//>`}
      <div class="field">
        <label for=${id}>Stage name</label>
        <${TextInput} waits id=${id} value=${name} refuse=${refuse} onType=${(/** @type {string} */ typed) => editor.rename(stage, typed)} />
      </div>
      ${(role !== "source" || stage.inputs.length > 0) && html`<${Inputs} editor=${editor} stage=${stage} mistake=${form.wrongKey?.startsWith("inputs") && mistake} />`}
      ${
        type
          ? html`<${StageKeys} form=${form} type=${type} catalog=${catalog} />`
          : html`<${Select} aria-label="Type" value=${stage.type} options=${types} onChoose=${(/** @type {string} */ next) => form.set(["type"], next)} />`
      }
      ${checked?.emits?.length ? html`<${Emits} fields=${checked.emits} />` : null}
    </div>`;
}

/** @param {{editor: Props["editor"], stage: Stage, mistake: import("./types.js").Mistake | false | undefined}} props */
function Inputs({ editor, stage, mistake }) {
  const id = useId();
  const options = [["", "Connect from…"], ...outputsFor(editor.stages, stage).map((output) => [output])];
  const chip = (/** @type {string} */ output) => html`<li key=${output} class="chip">
    ${output}<${Button} small kind="quiet" icon="x" label="Disconnect ${output}" onClick=${() => editor.disconnect(output, stage)} />
  </li>`;
  const why =
    mistake && (stage.inputs.length ? describe(mistake) : "It has no input yet. Drag one to it, or choose one here.");
  return html`<div class="field" data-key="inputs">
    <label for=${id}>Inputs</label>
    ${stage.inputs.length > 0 && html`<ul class="chips">${stage.inputs.map(chip)}</ul>`}
    <${Select} id=${id} aria-invalid=${Boolean(why)} value="" options=${options} onChoose=${(/** @type {string} */ output) => output && editor.connect(output, stage)} />
    ${why && html`<span class="field-error"><${Sentence} text=${why} /></span>`}
  </div>`;
}

/** @param {{fields: import("./types.js").Field[]}} props */
function Emits({ fields }) {
  return html`<div class="field emits">
    <h3>Fields that it emits</h3>
    <ul class="chips" aria-label="Fields that it emits">
      ${fields.map(({ name, type }) => html`<li class="chip">${name} <span class="muted">${type}</span></li>`)}
    </ul>
  </div>`;
}
