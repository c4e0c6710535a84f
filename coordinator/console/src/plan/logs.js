import { useState } from "../../vendor/preact.js";
import { path } from "../api.js";
import { dateTime } from "../format.js";
import { html } from "../html.js";
import { useList } from "../polling.js";
import { Badge } from "../widgets/badge.js";
import { Choice } from "../widgets/choices.js";
import { Card, Refusal } from "../widgets/page.js";
import { Table } from "../widgets/table.js";
import { nameOf, runOf } from "./shares.js";

/** @type {import("../widgets/table.js").Column<{time: string, level: string, node: string, message: string}>[]} */
const COLUMNS = [
  { title: "Time", cell: ({ time }) => dateTime(time) },
  {
    title: "Level",
    cell: ({ level }) =>
      html`<${Badge} tone=${/^error/i.test(level) ? "bad" : /^warn/i.test(level) ? "warn" : ""}>${level.toLowerCase()}<//>`,
  },
  { title: "Node", cell: ({ node }) => node },
  { title: "Message", kind: "prose", cell: ({ message }) => html`<code>${message}</code>` },
];

/** @param {import("../pages/plan.js").View} props */
export function Logs({ plan, stage }) {
  const [chosen, choose] = useState("");
  const instances = plan.instances
    .filter((each) => !stage || each.stage === stage.name)
    .map((each) => ({ ...each, name: nameOf(each) }));
  const instance = instances.find(({ name }) => name === chosen) ?? instances.at(0);
  const { data, error } = useList(
    instance ? path`/v1/plans/${runOf(plan, instance)}/stages/${instance.stage}/instances/${instance.index}/log` : null,
    2000,
  );
  return html`<${Refusal} error=${error} />
    <${Card} title="Log" flush actions=${html`<${Choice} label="Instance" choices=${instances.map(({ name }) => [name, name])} value=${instance?.name} onChange=${choose} />`}>
      <${Table} label="Log" columns=${COLUMNS} rows=${error ? [] : data?.toReversed()} empty="There is nothing to show." />
    <//>`;
}
