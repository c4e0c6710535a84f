// The saved sources and sinks.
import { useMemo, useState } from "../../vendor/preact.js";
import { path, request } from "../api.js";
import { Select } from "../editor/form/inputs.js";
import { formFor } from "../editor/form/keys.js";
import { StageKeys } from "../editor/form/stage-keys.js";
import { SaveDialog } from "../editor/saving.js";
import { readDocument } from "../editor/toml/document.js";
import { writeValue } from "../editor/toml/values.js";
import { findType } from "../editor/types.js";
import { dateTime } from "../format.js";
import { html } from "../html.js";
import { useList, useResource } from "../polling.js";
import { can } from "../roles.js";
import { link } from "../router.js";
import { Badge, Status } from "../widgets/badge.js";
import { Button } from "../widgets/button.js";
import { Dialog } from "../widgets/dialog.js";
import { Card, Page, Refusal } from "../widgets/page.js";
import { Table } from "../widgets/table.js";
import { toast } from "../widgets/toast.js";

/**
 * @typedef {import("../editor/types.js").SavedStage} SavedStage
 * @typedef {SavedStage["role"]} Role
 */

const EVERY_MS = 3000;
/** @type {[Role, string][]} */
const CARDS = [
  ["source", "Sources"],
  ["sink", "Sinks"],
];

export function LibraryPage() {
  const saved = useList("/v1/saved-stages", EVERY_MS);
  const catalog = useResource("/v1/stage-types").data;
  const [editing, edit] = useState(/** @type {{role: Role, edited?: SavedStage} | undefined} */ (undefined));
  const [doomed, doom] = useState(/** @type {SavedStage | undefined} */ (undefined));
  const remove = async (/** @type {SavedStage} */ { name, etag }) => {
    await request("DELETE", path`/v1/saved-stages/${name}`, { headers: { "If-Match": etag } });
    toast(`${name} is deleted.`);
    saved.refresh();
  };

  /** @type {import("../widgets/table.js").Column<SavedStage>[]} */
  const columns = [
    {
      title: "Name",
      kind: "prose",
      sort: (it) => it.name,
      cell: (it) => html`<strong>${it.name}</strong><p class="muted">${it.description}</p>`,
    },
    { title: "Type", sort: (it) => it.type, cell: (it) => html`<code title=${it.text}>${it.type}</code>` },
    { title: "Status", kind: "prose", sort: (it) => it.uses.length, cell: (it) => html`<${Uses} uses=${it.uses} />` },
    { title: "Created", sort: (it) => it.created_at, cell: (it) => dated(it.created_at, it.created_by) },
    { title: "Updated", sort: (it) => it.updated_at, cell: (it) => dated(it.updated_at, it.updated_by) },
    {
      title: "Actions",
      kind: "actions",
      cell: (
        it,
      ) => html`<${Button} small label="Use ${it.name} in a new plan" href=${link("editor") + path`?use=${it.name}`}>Use<//>
        ${
          can("operator") &&
          html`<${Button} small kind="quiet" icon="pencil" label="Edit ${it.name}" onClick=${() => edit({ role: it.role, edited: it })} />
            <${Button} small kind="quiet" icon="trash-2" label="Delete ${it.name}" onClick=${() => doom(it)} />`
        }`,
    },
  ];
  const card = (/** @type {[Role, string]} */ [role, title]) => html`<${Card}
    flush
    title=${title}
    actions=${can("operator") && html`<${Button} small icon="plus" onClick=${() => edit({ role })}>New ${role}<//>`}
  >
    <${Table} label=${title} columns=${columns} rows=${saved.data?.filter((it) => it.role === role)} rowKey=${(/** @type {SavedStage} */ it) => it.name} empty="No ${role} is saved. Make one here, or save one from the editor." />
  <//>`;

  return html`<${Page} class="library" title="Library" subtitle="Sources and sinks for use in any plan. A plan takes a copy, so a change here changes no plan.">
    <${Refusal} error=${saved.error} />
    ${CARDS.map(card)}
    ${editing && catalog && html`<${EditDialog} ...${editing} catalog=${catalog} onSaved=${saved.refresh} onClose=${() => edit(undefined)} />`}
    ${
      doomed &&
      html`<${Dialog} danger title="Delete ${doomed.name}?" action="Delete" onSubmit=${() => remove(doomed)} onClose=${() => doom(undefined)}>
        <p>The plans that use it keep their copies.</p>
      <//>`
    }
  <//>`;
}

/**
 * @param {string} time
 * @param {string} user
 */
function dated(time, user) {
  return html`${dateTime(time)}<p class="muted">${user}</p>`;
}

/** @param {Pick<SavedStage, "uses">} props */
function Uses({ uses }) {
  if (!uses.length) return html`<${Badge}>not in use<//>`;
  return uses.map(
    ({ plan, state, connection }) => html`<div class="use">
      <${Status} state=${state} /> <a href=${link("plans", plan)}>${plan}</a>
      ${connection && html`<p class="muted">${connection}</p>`}
    </div>`,
  );
}

/** @param {{role: Role, edited?: SavedStage, catalog: import("../editor/types.js").StageTypes, onSaved: () => void, onClose: () => void}} props */
function EditDialog({ role, edited, catalog, onSaved, onClose }) {
  const textOf = (/** @type {string} */ type) => `type = ${writeValue(type)}\n`;
  const [text, setText] = useState(edited?.text ?? textOf("mqtt"));
  const table = useMemo(() => readDocument(text).root, [text]);
  const type = findType(catalog, role, table.get("type"));
  const form = formFor({ table, path: [], edit: (change) => setText(change), fieldTypes: catalog.field_types });
  const types = catalog.types.filter((it) => it.role === role).map(({ name }) => [name]);
  return html`<${SaveDialog} role=${role} name=${edited?.name ?? ""} text=${text} edited=${edited} onSaved=${onSaved} onClose=${onClose}>
    <label class="field">
      <strong>Type</strong>
      <${Select} value=${String(table.get("type"))} options=${types} onChoose=${(/** @type {string} */ next) => setText(textOf(next))} />
    </label>
    ${type && html`<div key=${type.name} class="keys"><${StageKeys} form=${form} type=${type} catalog=${catalog} /></div>`}
  <//>`;
}
