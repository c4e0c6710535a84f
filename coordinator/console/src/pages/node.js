import { path } from "../api.js";
import { bytes, bytesPerSecond, duration, NONE, percent, plural, rate, short } from "../format.js";
import { html } from "../html.js";
import { useList, useResource } from "../polling.js";
import { go, link } from "../router.js";
import { cpuShare, sentBytesPerSecond } from "../totals.js";
import { Badge, Status } from "../widgets/badge.js";
import { Meter, Tiles } from "../widgets/figures.js";
import { History, HISTORY_MS } from "../widgets/history.js";
import { Card, Page, Refusal } from "../widgets/page.js";
import { Table } from "../widgets/table.js";
import { NodeActions } from "./node-actions.js";

/** @typedef {import("../types.js").Instance & {plan: string}} Hosted */

/** @type {import("../widgets/table.js").Column<Hosted>[]} */
const INSTANCES = [
  { title: "Plan", cell: ({ plan }) => html`<a href=${link("plans", plan)}>${plan}</a>` },
  {
    title: "Instance",
    cell: ({ plan, stage, index }) =>
      html`<a href=${link("plans", plan, "instances") + path`?stage=${stage}`}>${stage} ${index}</a>`,
  },
  { title: "State", cell: ({ state }) => html`<${Status} state=${state} />` },
  { title: "In", kind: "number", cell: ({ load }) => rate(load?.records_in_per_s) },
  { title: "Busy", cell: ({ load }) => html`<${Meter} share=${load?.busy_share} />` },
];

/** @type {import("../widgets/table.js").Column<import("../types.js").Link>[]} */
const LINKS = [
  { title: "To", cell: ({ to }) => html`<a href=${link("nodes", to)}>${to}</a>`, sort: ({ to }) => to },
  { title: "Round trip", kind: "number", cell: (way) => duration(way.round_trip_ms), sort: (way) => way.round_trip_ms },
  {
    title: "Sent",
    kind: "number",
    cell: (way) => bytesPerSecond(way.sent_bytes_per_s),
    sort: (way) => way.sent_bytes_per_s,
  },
  {
    title: "Capacity",
    kind: "number",
    cell: (way) =>
      html`${way.full && html`<${Badge} tone="warn">full<//> `}${bytesPerSecond(way.capacity_bytes_per_s)}`,
  },
  { title: "Loss", kind: "number", cell: (way) => (way.loss_share ? percent(way.loss_share) : NONE) },
];

/** @param {{name: string}} props */
export function NodePage({ name }) {
  const nodes = useList("/v1/nodes", 2000);
  /** @type {import("../types.js").Plan[] | undefined} */
  const plans = useList("/v1/plans", 2000).data;
  /** @type {import("../types.js").Node | undefined} */
  const node = nodes.data?.find((each) => each.name === name);
  const history = useResource(node ? path`/v1/nodes/${name}/history` : null, HISTORY_MS).data;
  if (!node)
    return html`<${Page} title=${name} subtitle=${nodes.data ? "The cluster has no node of this name." : "Loading…"}><${Refusal} error=${nodes.error} /><//>`;

  const { site, address, labels, version, disk, load } = node;
  const hosted = plans?.flatMap((plan) =>
    plan.ended_at
      ? []
      : plan.instances.filter((each) => each.node === name).map((each) => ({ ...each, plan: plan.name })),
  );
  const tiles = [
    {
      title: "Processors in use",
      value: percent(cpuShare(node)),
      note: `of ${plural(load?.cpu_cores ?? node.cores, "core")}`,
    },
    { title: "Free memory", value: bytes(node.free_memory_bytes) },
    {
      title: "Disk",
      value: bytes(disk?.used_bytes),
      note: disk?.full ? "full" : disk?.budget_bytes ? `of ${bytes(disk.budget_bytes)}` : "",
      tone: disk?.full ? "bad" : "",
    },
    { title: "Sends", value: bytesPerSecond(sentBytesPerSecond(node)) },
    {
      title: "Availability",
      value: percent(node.availability),
      note: node.last_report_age_s === null ? "no report yet" : `reported ${Math.round(node.last_report_age_s)} s ago`,
    },
  ];
  const series = (/** @type {string} */ title, /** @type {string} */ key) => ({
    name: title,
    values: history?.[key] ?? [],
  });
  const charts = [
    {
      title: "Processor cores",
      format: short,
      series: [series("its own", "own_cpu_cores"), series("free", "free_cpu_cores")],
    },
    { title: "Traffic", format: bytesPerSecond, range: [0, 1000], series: [series("sent", "sent_bytes_per_s")] },
    { title: "Disk", format: bytes, range: [0, 1000], series: [series("used", "disk_used_bytes")] },
  ];
  const facts = [
    `Site ${site}`,
    address ?? "only dials out",
    labels.length > 0 && `labels ${labels.join(", ")}`,
    `Garua ${version}`,
  ];
  return html`<${Page} title=${name} badge=${html`<${Status} state=${node.status} />`} subtitle=${facts.filter(Boolean).join(" · ")}
    actions=${html`<${NodeActions} node=${node} onChange=${nodes.refresh} onRemoved=${() => go(link())} />`}>
    <${Tiles} tiles=${tiles} />
    <${History} title="Load" times=${history?.times} charts=${charts} />
    <div class="halves">
      <${Card} title="Instances" flush><${Table} label="Instances" columns=${INSTANCES} rows=${hosted} empty="Nothing runs here." /><//>
      <${Card} title="Links" flush><${Table} label="Links" columns=${LINKS} rows=${load?.links ?? []} empty="It reports no link in use." /><//>
    </div>
  <//>`;
}
