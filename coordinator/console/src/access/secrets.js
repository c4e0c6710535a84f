// What API tokens, join tokens and invitations share: a list, a secret that is shown once, and revoking.

import { useState } from "../../vendor/preact.js";
import { path, send } from "../api.js";
import { dateTime } from "../format.js";
import { html } from "../html.js";
import { useList } from "../polling.js";
import { Button } from "../widgets/button.js";
import { Dialog, DialogButton } from "../widgets/dialog.js";
import { Field } from "../widgets/field.js";
import { Card, Refusal } from "../widgets/page.js";
import { Table } from "../widgets/table.js";
import { toast } from "../widgets/toast.js";

/** @typedef {{id: number | string, created_at: string, expires_at: string | null} & Record<string, any>} Issued */

/**
 * @param {object} props
 * @param {string} props.title
 * @param {string} props.noun
 * @param {string} props.route
 * @param {import("../widgets/table.js").Column<Issued>[]} props.columns
 * @param {(row: Issued) => string} props.nameOf
 * @param {(made: Issued) => string} props.secretOf
 * @param {string} props.advice on how the secret is used
 * @param {(row: Issued) => boolean} [props.filter]
 * @param {import("../html.js").Children} props.children the fields of a new one, named as the route's members
 */
export function Secrets({ title, noun, route, columns, nameOf, secretOf, advice, filter = () => true, children }) {
  const { data, error, refresh } = useList(route, 10_000);
  const [secret, setSecret] = useState("");
  const create = async (/** @type {Record<string, string>} */ values) => {
    setSecret(
      secretOf(
        await send("POST", route, Object.fromEntries(Object.entries(values).filter(([, value]) => value !== ""))),
      ),
    );
    refresh();
  };
  const revoke = async (/** @type {Issued} */ { id }) => {
    await send("DELETE", route + path`/${id}`);
    toast(`The ${noun} is revoked.`);
    refresh();
  };
  const createDialog = (/** @type {() => void} */ close) =>
    html`<${Dialog} title="New ${noun}" action="Create" onSubmit=${create} onClose=${close}>${children}<//>`;
  const revokeDialog = (/** @type {Issued} */ row) => (/** @type {() => void} */ close) =>
    html`<${Dialog} title="Revoke ${nameOf(row)}" action="Revoke" danger onSubmit=${() => revoke(row)} onClose=${close}><p>This ${noun} stops working at once.</p><//>`;
  /** @type {import("../widgets/table.js").Column<Issued>[]} */
  const all = [
    ...columns,
    { title: "Created", cell: (row) => dateTime(row.created_at), sort: (row) => row.created_at },
    {
      title: "Expires",
      cell: (row) => (row.expires_at ? dateTime(row.expires_at) : "never"),
      sort: (row) => row.expires_at,
    },
    {
      title: "Actions",
      kind: "actions",
      cell: (row) =>
        html`<${DialogButton} small kind="danger" label="Revoke ${nameOf(row)}" dialog=${revokeDialog(row)}>Revoke<//>`,
    },
  ];
  return html`<${Refusal} error=${error} />
    <${Card} title=${title} flush actions=${html`<${DialogButton} kind="primary" icon="plus" dialog=${createDialog}>New ${noun}<//>`}>
      <${Table} label=${title} columns=${all} rows=${data?.filter(filter)} rowKey=${(/** @type {Issued} */ { id }) => id} empty="There is no ${noun}." />
    <//>
    ${secret && html`<${Reveal} noun=${noun} secret=${secret} advice=${advice} onClose=${() => setSecret("")} />`}`;
}

/** @param {{noun: string, secret: string, advice: string, onClose: () => void}} props */
function Reveal({ noun, secret, advice, onClose }) {
  const [copied, setCopied] = useState("Copy");
  const copy = () =>
    navigator.clipboard.writeText(secret).then(
      () => setCopied("Copied"),
      () => setCopied("Select it and copy it yourself"),
    );
  const selectAll = (/** @type {FocusEvent} */ event) =>
    /** @type {HTMLTextAreaElement} */ (event.currentTarget).select();
  return html`<${Dialog} title="Your new ${noun}" onClose=${onClose}>
    <${Field} label="It is shown only now" hint=${advice}><textarea class="secret" readonly rows="3" value=${secret} onFocus=${selectAll} /><//>
    <div><${Button} icon="copy" onClick=${copy}>${copied}<//></div>
  <//>`;
}

/** @param {{choices: [string, string][]}} props durations as the API takes them, and in words; the first is the default */
export function Lifetime({ choices }) {
  return html`<${Field} label="Expires"><select name="lifetime">${choices.map(([value, text]) => html`<option value=${value}>${text}</option>`)}</select><//>`;
}
