import { path, send } from "../api.js";
import { dateTime } from "../format.js";
import { html } from "../html.js";
import { useList } from "../polling.js";
import { link } from "../router.js";
import { Badge } from "../widgets/badge.js";
import { Button } from "../widgets/button.js";
import { Dialog, DialogButton } from "../widgets/dialog.js";
import { Field } from "../widgets/field.js";
import { Card, Refusal } from "../widgets/page.js";
import { Table } from "../widgets/table.js";
import { toast } from "../widgets/toast.js";
import { NewPassword, newPasswordIn } from "./password.js";
import { RoleField } from "./role-field.js";

/** @typedef {{name: string, role: import("../api.js").Role, created_at: string, created_by: string, last_sign_in_at: string | null}} Account */

export function Accounts() {
  const { data, error, refresh } = useList("/v1/accounts", 10_000);
  const onDone = (/** @type {string} */ message) => {
    toast(message);
    refresh();
  };
  const create = async (/** @type {Record<string, string>} */ values) => {
    await send("POST", "/v1/accounts", { name: values.name, role: values.role, password: newPasswordIn(values) });
    onDone(`${values.name} can sign in now.`);
  };
  const dialog = (
    /** @type {() => void} */ close,
  ) => html`<${Dialog} title="New account" action="Create" onSubmit=${create} onClose=${close}>
    <${Field} label="Name"><input name="name" required autocomplete="off" /><//>
    <${RoleField} />
    <${NewPassword} />
  <//>`;
  /** @type {import("../widgets/table.js").Column<Account>[]} */
  const columns = [
    { title: "Name", cell: ({ name }) => name, sort: ({ name }) => name },
    {
      title: "Role",
      cell: ({ role }) => html`<${Badge} tone=${role === "admin" ? "info" : ""}>${role}<//>`,
      sort: ({ role }) => role,
    },
    {
      title: "Created",
      cell: (account) => `${dateTime(account.created_at)} by ${account.created_by}`,
      sort: (account) => account.created_at,
    },
    {
      title: "Last sign-in",
      cell: (account) => dateTime(account.last_sign_in_at),
      sort: (account) => account.last_sign_in_at,
    },
    {
      title: "Actions",
      kind: "actions",
      cell: (account) => html`<${AccountActions} account=${account} onDone=${onDone} />`,
    },
  ];
  return html`<${Refusal} error=${error} />
    <${Card} title="Accounts" flush actions=${html`<${DialogButton} kind="primary" icon="plus" dialog=${dialog}>New account<//>`}>
      <${Table} label="Accounts" columns=${columns} rows=${data} rowKey=${(/** @type {Account} */ { name }) => name} empty="There is no account yet. Create one, or invite somebody." />
    <//>`;
}

/** @param {{account: Account, onDone: (message: string) => void}} props */
function AccountActions({ account: { name, role }, onDone }) {
  const change = async (/** @type {Record<string, string>} */ values) => {
    await send("PATCH", path`/v1/accounts/${name}`, { role: values.role, password: values.password || undefined });
    onDone(`The account of ${name} is changed.`);
  };
  const remove = async () => {
    await send("DELETE", path`/v1/accounts/${name}`);
    onDone(`The account of ${name} is deleted.`);
  };
  const changeDialog = (
    /** @type {() => void} */ close,
  ) => html`<${Dialog} title="Change ${name}" onSubmit=${change} onClose=${close}>
    <${RoleField} initial=${role} />
    <${Field} label="New password" hint="Leave it empty to keep the present one."><input name="password" type="password" minlength="10" autocomplete="new-password" /><//>
  <//>`;
  const removeDialog = (
    /** @type {() => void} */ close,
  ) => html`<${Dialog} title="Delete ${name}" action="Delete" danger onSubmit=${remove} onClose=${close}>
    <p>Its sessions and API tokens stop working. Its history stays in the audit log.</p>
  <//>`;
  return html`<${Button} small icon="history" label="History of ${name}" href=${link("audit", name)}>History<//>
    <${DialogButton} small icon="pencil" label="Change ${name}" dialog=${changeDialog}>Change<//>
    <${DialogButton} small kind="danger" icon="trash-2" label="Delete ${name}" dialog=${removeDialog} />`;
}
