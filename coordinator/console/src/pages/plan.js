import { path } from "../api.js";
import { count, dateTime, duration, rate, short } from "../format.js";
import { html } from "../html.js";
import { PlanActions, StageActions } from "../plan/actions.js";
import { Frames, imageFields } from "../plan/frames.js";
import { Graph } from "../plan/graph.js";
import { Instances } from "../plan/instances.js";
import { Logs } from "../plan/logs.js";
import { Plots } from "../plan/plots.js";
import { Reasons } from "../plan/reasons.js";
import { Records } from "../plan/records.js";
import { Rejected } from "../plan/rejected.js";
import { isShare, nameOf, Shares } from "../plan/shares.js";
import { Versions } from "../plan/versions.js";
import { useResource } from "../polling.js";
import { go, link } from "../router.js";
import { highest, stateOf, sum } from "../totals.js";
import { Status } from "../widgets/badge.js";
import { Choice, Tabs } from "../widgets/choices.js";
import { Tiles } from "../widgets/figures.js";
import { Notice } from "../widgets/notice.js";
import { Card, Page, Refusal } from "../widgets/page.js";
import { Words } from "../widgets/words.js";
import { Events } from "./events.js";

/**
 * @typedef {import("../types.js").Plan} Plan
 * @typedef {import("../types.js").Stage} Stage
 * @typedef {{plan: Plan, stages: Stage[], stage: Stage | undefined, onChange: () => void}} View what each tab gets
 */

const TABS = [
  { id: "sites", title: "Sites", view: Shares },
  { id: "plots", title: "Plots", view: Plots },
  { id: "instances", title: "Instances", view: Instances },
  { id: "actions", title: "Actions", view: Reasons },
  { id: "records", title: "Records", view: Records },
  { id: "frames", title: "Frames", view: Frames },
  { id: "rejected", title: "Rejected", view: Rejected },
  { id: "events", title: "Events", view: (/** @type {View} */ { plan }) => html`<${Events} plan=${plan.name} />` },
  { id: "logs", title: "Logs", view: Logs },
  { id: "versions", title: "Versions", view: Versions },
];

/** @param {{name: string, tab: string | undefined, stage: string | null}} props */
export function PlanPage({ name, tab, stage: chosen }) {
  const status = useResource(path`/v1/plans/${name}`, 1000);
  /** @type {Plan | undefined} */
  const plan = status.data;
  // The graph changes with the version, and is asked for anew with it.
  /** @type {Stage[] | undefined} */
  const stages = useResource(plan ? path`/v1/plans/${name}/graph` + `#${plan.run}.${plan.version}` : null).data?.stages;
  if (!plan)
    return html`<${Page} title=${name} subtitle=${!status.error && "Loading…"}><${Refusal} error=${status.error} /><//>`;

  const stage = stages?.find((each) => each.name === chosen);
  /** @type {Record<string, unknown>} */
  const applies = {
    sites: plan.sites,
    frames: stages?.some((each) => imageFields(each).length),
    versions: !isShare(name),
  };
  const tabs = TABS.filter(({ id }) => !(id in applies) || applies[id]);
  const current = tabs.find(({ id }) => id === tab) ?? tabs[0];
  const address = (/** @type {string} */ id, /** @type {string | undefined} */ of) =>
    link("plans", name, id) + (of ? path`?stage=${of}` : "");
  const rejected = sum(plan.instances, (each) => each.rejected);
  const view = { plan, stages, stage, onChange: status.refresh };
  const facts = [
    `Version ${plan.version}${plan.applied_by ? ` by ${plan.applied_by}` : ""}`,
    plan.guarantee,
    plan.started_at && `started ${dateTime(plan.started_at)}`,
    plan.ended_at && `ended ${dateTime(plan.ended_at)}`,
  ];
  const tools =
    stages &&
    html`<${Choice} label="Stage" choices=${[["", "all"], ...stages.map((each) => [each.name, each.name])]} value=${stage?.name ?? ""} onChange=${(/** @type {string} */ of) => go(address(current.id, of))} />
    <${StageActions} ...${view} />`;

  return html`<${Page} title=${name} badge=${html`<${Status} state=${stateOf(plan)} />`} subtitle=${facts.filter(Boolean).join(" · ")} actions=${html`<${PlanActions} plan=${plan} onChange=${status.refresh} />`}>
    ${stages && html`<${Summary} plan=${plan} stages=${stages} />`}
    <${Card} title="Graph" flush actions=${tools}>
      ${stages ? html`<${Graph} plan=${plan} stages=${stages} chosen=${stage?.name} addressOf=${(/** @type {string | undefined} */ of) => address(current.id, of)} />` : html`<p class="empty">Loading…</p>`}
    <//>
    <${Troubles} plan=${plan} />
    <${Tabs} label="Views of the plan" tabs=${tabs.map(({ id, title }) => ({ title, href: address(id, stage?.name), isCurrent: id === current.id, note: id === "rejected" && rejected ? short(rejected) : undefined }))} />
    <div class="stack tab-view">${stages && html`<${current.view} ...${view} />`}</div>
  <//>`;
}

/** @param {{plan: Plan, stages: Stage[]}} props */
function Summary({ plan: { instances }, stages }) {
  const withRole = (/** @type {Stage["role"]} */ role) =>
    instances.filter((each) => stages.some((stage) => stage.name === each.stage && stage.role === role));
  const [sources, sinks] = [withRole("source"), withRole("sink")];
  const [rejected, dropped, lost] = [
    sum(instances, (each) => each.rejected),
    sum(instances, (each) => each.dropped),
    sum(instances, (each) => each.lost),
  ];
  const tiles = [
    {
      title: "Read",
      value: count(sum(sources, (each) => each.records_out)),
      note: rate(sum(sources, ({ load }) => load?.records_out_per_s)),
    },
    {
      title: "Written",
      value: count(sum(sinks, (each) => each.records_out)),
      note: rate(sum(sinks, ({ load }) => load?.records_in_per_s)),
    },
    {
      title: "Median latency",
      value: duration(highest(sinks, (each) => each.latency_ms?.p50)),
      note: `p99 ${duration(highest(sinks, (each) => each.latency_ms?.p99))}`,
    },
    {
      title: "Rejected",
      value: count(rejected),
      note: `${count(dropped)} dropped`,
      tone: rejected || dropped ? "warn" : "",
    },
    {
      title: "Lost",
      value: count(lost),
      note: `${count(sum(instances, (each) => each.journalled))} in journals`,
      tone: lost ? "bad" : "",
    },
  ];
  return html`<${Tiles} tiles=${tiles} />`;
}

/** @param {{plan: Plan}} props */
function Troubles({ plan }) {
  const limited = plan.instances.filter(({ bottleneck }) => bottleneck);
  return html`${plan.reason && !plan.paused && html`<${Notice} tone=${plan.state === "failed" ? "bad" : "warn"}><${Words} text=${plan.reason} /><//>`}
  ${
    limited.length > 0 &&
    html`<${Notice} tone="warn">
    ${limited.slice(0, 3).map((each) => html`<p><${Words} text="${nameOf({ ...each, stage: `\`${each.stage}\`` })} is a bottleneck (${each.bottleneck?.cause}): ${each.bottleneck?.evidence}" /></p>`)}
    ${limited.length > 3 && html`<p>${limited.length - 3} more are under Instances.</p>`}
  <//>`
  }`;
}
