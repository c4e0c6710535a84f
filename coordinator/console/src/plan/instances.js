import { bytes, count, NONE, percent, rate } from "../format.js";
import { html } from "../html.js";
import { can } from "../roles.js";
import { link } from "../router.js";
import { Status } from "../widgets/badge.js";
import { DialogButton } from "../widgets/dialog.js";
import { Meter } from "../widgets/figures.js";
import { Notice } from "../widgets/notice.js";
import { Card } from "../widgets/page.js";
import { Table } from "../widgets/table.js";
import { Words } from "../widgets/words.js";
import { MoveDialog } from "./actions.js";
import { nameOf } from "./shares.js";

/** @typedef {import("../types.js").Instance} Instance */

/** @type {import("../widgets/table.js").Column<import("../types.js").Region>[]} */
const REGIONS = [
  { title: "No.", cell: ({ number }) => number },
  { title: "Stages", kind: "prose", cell: ({ stages }) => stages.join(", ") },
  { title: "Site", cell: ({ site }) => site ?? html`<span class="muted">shared</span>` },
  { title: "Leader", cell: ({ leader }) => html`<a href=${link("nodes", leader)}>${leader}</a>` },
  { title: "Holders", cell: ({ holders, joining }) => holders.join(", ") + (joining ? `; ${joining} is joining` : "") },
  { title: "Checkpoint", kind: "number", cell: ({ checkpoint }) => count(checkpoint) },
  { title: "Waiting", kind: "prose", cell: ({ waiting }) => html`<${Words} text=${waiting ?? NONE} />` },
];

/** @param {import("../pages/plan.js").View} props */
export function Instances({ plan, stage, onChange }) {
  const moveDialog = (/** @type {Instance} */ instance) => (/** @type {() => void} */ close) =>
    html`<${MoveDialog} plan=${plan} stage=${instance.stage} index=${instance.index} site=${instance.site} onChange=${onChange} onClose=${close} />`;
  /** @type {(import("../widgets/table.js").Column<Instance> | false)[]} */
  const columns = [
    { title: "Instance", cell: nameOf, sort: nameOf },
    { title: "Node", cell: ({ node }) => html`<a href=${link("nodes", node)}>${node}</a>`, sort: ({ node }) => node },
    { title: "State", cell: ({ state }) => html`<${Status} state=${state} />`, sort: ({ state }) => state },
    { title: "In", kind: "number", cell: (each) => count(each.records_in), sort: (each) => each.records_in },
    { title: "Out", kind: "number", cell: (each) => count(each.records_out), sort: (each) => each.records_out },
    {
      title: "Rate in",
      kind: "number",
      cell: ({ load }) => rate(load?.records_in_per_s),
      sort: ({ load }) => load?.records_in_per_s,
    },
    {
      title: "Busy",
      cell: ({ load }) => html`<${Meter} share=${load?.busy_share} />`,
      sort: ({ load }) => load?.busy_share,
    },
    { title: "Keeps", kind: "number", cell: (each) => bytes(each.state_bytes), sort: (each) => each.state_bytes },
    {
      title: "Notes",
      kind: "prose",
      cell: (each) => html`<span class="muted"><${Words} text=${notesOn(each)} /></span>`,
    },
    can("operator") &&
      !plan.ended_at && {
        title: "Actions",
        kind: "actions",
        cell: (each) =>
          html`<${DialogButton} small icon="arrow-right-left" label="Move ${nameOf(each)}" dialog=${moveDialog(each)}>Move<//>`,
      },
  ];
  return html`<${Card} title=${stage ? `Instances of ${stage.name}` : "All instances"} flush>
      <${Table} label="Instances" columns=${columns} rows=${plan.instances.filter((each) => !stage || each.stage === stage.name)} rowKey=${nameOf} />
    <//>
    <${Card} title="Regions, which checkpoint and recover by themselves" flush>
      <${Table} label="Regions" columns=${REGIONS} rows=${plan.regions.filter(({ stages }) => !stage || stages.includes(stage.name))} />
    <//>
    ${plan.notes.map((note) => html`<${Notice}><${Words} text=${note} /><//>`)}`;
}

/** @param {Instance} instance */
function notesOn({ error, bottleneck, blocked_by, spooling_for, journalled, connection, device, standby, progress }) {
  const notes = [
    error,
    bottleneck && `bottleneck (${bottleneck.cause}): ${bottleneck.evidence}`,
    blocked_by && `blocked by ${blocked_by}`,
    spooling_for && `spooling ${count(journalled)} records for ${spooling_for}`,
    connection,
    device && `on the ${device}`,
    standby && `standby on \`${standby.node}\`${standby.ready ? "" : ", not ready"}`,
    progress !== null && `${percent(progress)} read`,
  ];
  return notes.filter(Boolean).join("; ");
}
