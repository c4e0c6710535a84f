import { html } from "../html.js";
import { link } from "../router.js";
import { Field } from "../widgets/field.js";
import { RoleField } from "./role-field.js";
import { Lifetime, Secrets } from "./secrets.js";

/** @typedef {import("./secrets.js").Issued} Issued */

/**
 * @param {string} title
 * @param {string} key
 * @param {string} [otherwise]
 * @returns {import("../widgets/table.js").Column<Issued>}
 */
function column(title, key, otherwise) {
  return { title, cell: (row) => row[key] ?? otherwise, sort: (row) => row[key] };
}

/** @param {{owner?: string}} props without it, everybody's */
export function ApiTokens({ owner }) {
  const kind = {
    columns: [column("Name", "name"), ...(owner ? [] : [column("Owner", "owner")]), column("Role", "role")],
    nameOf: (/** @type {Issued} */ row) => row.name,
    secretOf: (/** @type {Issued} */ made) => made.token,
    filter: (/** @type {Issued} */ row) => !owner || row.owner === owner,
  };
  return html`<${Secrets} title="API tokens" noun="API token" route="/v1/tokens" advice="Give it to the command line as GARUA_TOKEN, or send it as a bearer token." ...${kind}>
    <${Field} label="Name" hint="What it is for."><input name="name" required autocomplete="off" /><//>
    <${RoleField} />
    <${Lifetime} choices=${[
      ["30d", "in 30 days"],
      ["1d", "in a day"],
      ["365d", "in a year"],
      ["", "never"],
    ]} />
  <//>`;
}

export function JoinTokens() {
  const kind = {
    columns: [
      column("Admits", "node", "any node"),
      {
        title: "Created by",
        cell: (/** @type {Issued} */ row) =>
          row.created_at ? row.created_by : "the coordinator, as its file join.token",
      },
    ],
    nameOf: (/** @type {Issued} */ row) => `join token ${row.id}`,
    secretOf: (/** @type {Issued} */ made) => made.token,
  };
  return html`<${Secrets} title="Join tokens" noun="join token" route="/v1/join-tokens" advice="Save it to a file on the new machine, and start garua node with that as its --token-file." ...${kind}>
    <${Field} label="Node" hint="The only name that it admits. Leave it empty for any."><input name="node" autocomplete="off" /><//>
    <${Lifetime} choices=${[
      ["24h", "in a day"],
      ["1h", "in an hour"],
      ["7d", "in a week"],
    ]} />
  <//>`;
}

export function Invitations() {
  const kind = {
    columns: [column("Name", "name"), column("Role", "role"), column("Invited by", "created_by")],
    nameOf: (/** @type {Issued} */ row) => `the invitation of ${row.name}`,
    secretOf: (/** @type {Issued} */ made) => new URL(link("invitation", made.code), location.href).href,
  };
  return html`<${Secrets} title="Invitations" noun="invitation" route="/v1/invitations" advice="Send this link to the person. It works once, and lets them choose a password." ...${kind}>
    <${Field} label="Name" hint="That of the new account."><input name="name" required autocomplete="off" /><//>
    <${RoleField} />
    <${Lifetime} choices=${[
      ["7d", "in a week"],
      ["24h", "in a day"],
      ["1h", "in an hour"],
    ]} />
  <//>`;
}
