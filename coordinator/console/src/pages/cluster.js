import { useState } from "../../vendor/preact.js";
import { useEvents } from "../event-feed.js";
import { bytes, bytesPerSecond, clock, count, NONE, percent, plural, rate } from "../format.js";
import { html } from "../html.js";
import { ClusterMap } from "../map/map.js";
import { useMoves } from "../map/moves.js";
import { useList, useResource } from "../polling.js";
import { can } from "../roles.js";
import { link } from "../router.js";
import { cpuShare, groupBy, sentBytesPerSecond, stateOf, sum, writtenPerSecond } from "../totals.js";
import { Badge, Status } from "../widgets/badge.js";
import { matches, Search } from "../widgets/choices.js";
import { Meter, Tiles } from "../widgets/figures.js";
import { Notice } from "../widgets/notice.js";
import { Card, Page, Refusal } from "../widgets/page.js";
import { Table } from "../widgets/table.js";
import { Words } from "../widgets/words.js";
import { toneOfEvent } from "./events.js";
import { NodeActions } from "./node-actions.js";

/**
 * @typedef {import("../types.js").Node} Node
 * @typedef {import("../types.js").Plan} Plan
 */

const POLL_MS = 1500;
const MAX_SHORTAGES = 3;

export function ClusterPage() {
  const nodes = useList("/v1/nodes", POLL_MS);
  const plans = useList("/v1/plans", POLL_MS);
  const operations = useResource("/v1/operations?limit=20", POLL_MS);
  /** @type {string[]} */
  const shortages = useResource("/v1/capacity", 10_000).data?.shortages ?? [];
  const moves = useMoves(plans.data, operations.data);
  return html`<${Page} title="Cluster">
    <${Refusal} error=${nodes.error} />
    <${Summary} nodes=${nodes.data} plans=${plans.data} />
    <div class="cluster">
      <${Card} flush><${ClusterMap} nodes=${nodes.data} moves=${moves} /><//>
      <div class="cluster-side"><${PlanList} plans=${plans.data} /><${LatestEvents} /></div>
    </div>
    ${
      shortages.length > 0 &&
      html`<${Notice} tone="warn">
      <strong>The cluster needs more or larger nodes.</strong>
      ${shortages.slice(0, MAX_SHORTAGES).map((shortage) => html`<p><${Words} text=${shortage} /></p>`)}
      ${shortages.length > MAX_SHORTAGES && html`<p>and ${shortages.length - MAX_SHORTAGES} more</p>`}
    <//>`
    }
    <${Nodes} nodes=${nodes.data} onChange=${nodes.refresh} />
  <//>`;
}

/** @param {{nodes: Node[] | undefined, plans: Plan[] | undefined}} props */
function Summary({ nodes, plans }) {
  const tally = (/** @type {string[]} */ states) =>
    [...groupBy(states, (state) => state)]
      .map(([state, all]) => (all.length === states.length ? state : `${all.length} ${state}`))
      .join(", ");
  const live = (plans ?? []).filter(({ ended_at }) => !ended_at);
  const instances = live.flatMap((plan) => plan.instances);
  const statuses = (nodes ?? []).map(({ status }) => status);
  const [lost, bottlenecks] = [sum(instances, (each) => each.lost), instances.filter((each) => each.bottleneck).length];
  const tiles = [
    {
      title: "Nodes",
      value: count(nodes?.length),
      note: tally(statuses),
      tone: statuses.includes("down") ? "bad" : statuses.includes("suspect") ? "warn" : "",
    },
    {
      title: "Plans",
      value: count(plans?.length),
      note: tally((plans ?? []).map(stateOf)),
      tone: live.some(({ state }) => state === "failed")
        ? "bad"
        : live.some(({ state }) => state === "degraded")
          ? "warn"
          : "",
    },
    {
      title: "Instances",
      value: plans ? count(instances.length) : NONE,
      note: plural(bottlenecks, "bottleneck"),
      tone: bottlenecks ? "warn" : "",
    },
    {
      title: "Traffic",
      value: bytesPerSecond(nodes && sum(nodes, sentBytesPerSecond)),
      note: nodes && `over ${plural(new Set(nodes.map(({ site }) => site)).size, "site")}`,
    },
    {
      title: "Records lost",
      value: plans ? count(lost) : NONE,
      note: `${count(sum(instances, (each) => each.journalled))} in journals`,
      tone: lost ? "bad" : "",
    },
  ];
  return html`<${Tiles} tiles=${tiles} />`;
}

/** @param {{plans: Plan[] | undefined}} props */
function PlanList({ plans }) {
  return html`<${Card} title="Plans" flush class="cluster-plans">
    ${plans?.length === 0 && html`<p class="empty">No plan yet.${can("operator") && html` <a href=${link("editor")}>Build one</a>`}</p>`}
    <ul class="list">
      ${plans?.map(
        (plan) => html`<li key=${plan.name} class="row">
          <a href=${link("plans", plan.name)}>${plan.name}</a><span class="muted" title="Records written">${rate(writtenPerSecond(plan))}</span><${Status} state=${stateOf(plan)} />
        </li>`,
      )}
    </ul>
  <//>`;
}

function LatestEvents() {
  return html`<${Card} title="Latest events" flush class="cluster-events" actions=${html`<a href=${link("events")}>All events</a>`}>
    <ul class="list" tabindex="0" aria-label="Latest events">
      ${useEvents(30)?.map(
        ({ id, time, kind, message }) => html`<li key=${id}>
          <div class="row"><${Badge} tone=${toneOfEvent(kind)}>${kind}<//><time class="muted">${clock(time)}</time></div>
          <p><${Words} text=${message} /></p>
        </li>`,
      )}
    </ul>
  <//>`;
}

/** @param {{nodes: Node[] | undefined, onChange: () => void}} props */
function Nodes({ nodes, onChange }) {
  const [search, setSearch] = useState("");
  /** @type {(import("../widgets/table.js").Column<Node> | false)[]} */
  const columns = [
    { title: "Node", cell: ({ name }) => html`<a href=${link("nodes", name)}>${name}</a>`, sort: ({ name }) => name },
    { title: "Site", cell: ({ site }) => site, sort: ({ site }) => site },
    { title: "Status", cell: ({ status }) => html`<${Status} state=${status} />`, sort: ({ status }) => status },
    { title: "Labels", cell: ({ labels }) => labels.join(", ") },
    { title: "Processors", cell: (node) => html`<${Meter} share=${cpuShare(node)} />`, sort: cpuShare },
    { title: "Instances", kind: "number", cell: ({ instances }) => instances, sort: ({ instances }) => instances },
    {
      title: "Sends",
      kind: "number",
      cell: (node) => bytesPerSecond(sentBytesPerSecond(node)),
      sort: sentBytesPerSecond,
    },
    {
      title: "Disk",
      kind: "number",
      cell: ({ disk }) => (disk?.full ? html`<${Badge} tone="bad">full<//>` : bytes(disk?.used_bytes)),
      sort: ({ disk }) => disk?.used_bytes,
    },
    {
      title: "Availability",
      kind: "number",
      cell: ({ availability }) => percent(availability),
      sort: ({ availability }) => availability,
    },
    can("operator") && {
      title: "Actions",
      kind: "actions",
      cell: (node) => html`<${NodeActions} node=${node} small onChange=${onChange} />`,
    },
  ];
  const rows = nodes?.filter(({ name, site, status, labels }) => matches(search, [name, site, status, ...labels]));
  return html`<${Card} title="Nodes" flush actions=${html`<${Search} label="Find nodes" value=${search} onChange=${setSearch} />`}>
    <${Table} label="Nodes" columns=${columns} rows=${rows} rowKey=${(/** @type {Node} */ { name }) => name} empty=${search ? "No node matches." : "No node has joined yet."} />
  <//>`;
}
