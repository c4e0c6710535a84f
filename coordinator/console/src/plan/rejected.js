import { path } from "../api.js";
import { html } from "../html.js";
import { useList } from "../polling.js";
import { Card, Refusal } from "../widgets/page.js";
import { Table } from "../widgets/table.js";
import { Words } from "../widgets/words.js";
import { nameOf } from "./shares.js";

/** @type {import("../widgets/table.js").Column<{stage: string, index: number, site?: string, origin: string, reason: string, raw: string}>[]} */
const COLUMNS = [
  { title: "Instance", cell: nameOf },
  {
    title: "Reason",
    kind: "prose",
    cell: ({ reason, origin }) => html`<${Words} text=${reason} /><div class="muted">${origin}</div>`,
  },
  { title: "Record", kind: "prose", cell: ({ raw }) => html`<code>${raw}</code>` },
];

/** @param {import("../pages/plan.js").View} props */
export function Rejected({ plan, stage }) {
  const { data, error } = useList(path`/v1/plans/${plan.name}/rejected`, 5000);
  const rows = data?.filter((each) => !stage || each.stage === stage.name).toReversed();
  return html`<${Refusal} error=${error} />
    <${Card} title=${stage ? `Rejected by ${stage.name}` : "Rejected records"} flush>
      <${Table} label="Rejected records" columns=${COLUMNS} rows=${rows} empty="No rejected record is kept." />
    <//>`;
}
