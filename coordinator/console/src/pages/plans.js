import { useState } from "../../vendor/preact.js";
import { dateTime, NONE, rate } from "../format.js";
import { html } from "../html.js";
import { RunButton } from "../plan/actions.js";
import { useList } from "../polling.js";
import { can } from "../roles.js";
import { link } from "../router.js";
import { stateOf, writtenPerSecond } from "../totals.js";
import { Status } from "../widgets/badge.js";
import { Button } from "../widgets/button.js";
import { matches, Search } from "../widgets/choices.js";
import { Card, Page, Refusal } from "../widgets/page.js";
import { Table } from "../widgets/table.js";
import { Words } from "../widgets/words.js";

/** @typedef {import("../types.js").Plan} Plan */

export function PlansPage() {
  const { data, error, refresh } = useList("/v1/plans", 2000);
  const [search, setSearch] = useState("");
  /** @type {(import("../widgets/table.js").Column<Plan> | false)[]} */
  const columns = [
    {
      title: "Plan",
      kind: "prose",
      cell: ({ name, reason, paused }) =>
        html`<a class="strong" href=${link("plans", name)}>${name}</a>${!paused && html`<div class="muted"><${Words} text=${reason} /></div>`}`,
      sort: ({ name }) => name,
    },
    { title: "State", cell: (plan) => html`<${Status} state=${stateOf(plan)} />`, sort: stateOf },
    {
      title: "Instances",
      kind: "number",
      cell: ({ instances }) => instances.length,
      sort: ({ instances }) => instances.length,
    },
    { title: "Writes", kind: "number", cell: (plan) => rate(writtenPerSecond(plan)), sort: writtenPerSecond },
    { title: "Version", kind: "number", cell: ({ version }) => version },
    {
      title: "Changed",
      cell: (plan) => html`${dateTime(plan.changed_at)}<div class="muted">by ${plan.applied_by ?? NONE}</div>`,
      sort: (plan) => plan.changed_at,
    },
    { title: "Started", cell: (plan) => dateTime(plan.started_at), sort: (plan) => plan.started_at },
    { title: "Ended", cell: (plan) => dateTime(plan.ended_at), sort: (plan) => plan.ended_at },
    can("operator") && {
      title: "Actions",
      kind: "actions",
      cell: (plan) => html`<${RunButton} plan=${plan} small onChange=${refresh} />`,
    },
  ];
  const rows = data?.filter((plan) => matches(search, [plan.name, stateOf(plan), plan.applied_by]));
  return html`<${Page} title="Plans" subtitle="What the cluster runs, or has run." actions=${can("operator") && html`<${Button} kind="primary" icon="plus" href=${link("editor")}>New plan<//>`}>
    <${Refusal} error=${error} />
    <${Card} title="All plans" flush actions=${html`<${Search} label="Find plans" value=${search} onChange=${setSearch} />`}>
      <${Table} label="Plans" columns=${columns} rows=${rows} rowKey=${(/** @type {Plan} */ { name }) => name} empty=${search ? "No plan matches." : "There is no plan yet. Build one in the editor, or run garua apply."} />
    <//>
  <//>`;
}
