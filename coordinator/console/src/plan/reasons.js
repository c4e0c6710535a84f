import { path } from "../api.js";
import { dateTime, duration, NONE } from "../format.js";
import { html } from "../html.js";
import { toneOfEvent } from "../pages/events.js";
import { Operations } from "../pages/operations.js";
import { useResource } from "../polling.js";
import { link } from "../router.js";
import { Badge } from "../widgets/badge.js";
import { Notice } from "../widgets/notice.js";
import { Card, Refusal } from "../widgets/page.js";
import { Table } from "../widgets/table.js";
import { Words } from "../widgets/words.js";

/**
 * @typedef {{time: string, kind: string, message: string, expected_gain: number | null, seen_gain: number | null}} Action
 * @typedef {{stage: string, index: number, node: string, reason: string, stays_because: string | null, alternatives: {node: string, cost_ms: number}[]}} Whereabouts
 */

const gain = (/** @type {number | null} */ factor) => (factor === null ? NONE : `${factor.toFixed(2)}×`);

/** @type {import("../widgets/table.js").Column<Action>[]} */
const ACTIONS = [
  { title: "Time", cell: ({ time }) => dateTime(time) },
  { title: "Kind", cell: ({ kind }) => html`<${Badge} tone=${toneOfEvent(kind)}>${kind}<//>` },
  { title: "What, and why", kind: "prose", cell: ({ message }) => html`<${Words} text=${message} />` },
  { title: "Gain expected", kind: "number", cell: (action) => gain(action.expected_gain) },
  { title: "Gain seen", kind: "number", cell: (action) => gain(action.seen_gain) },
];

/** @type {import("../widgets/table.js").Column<Whereabouts>[]} */
const WHEREABOUTS = [
  { title: "Instance", cell: ({ stage, index }) => `${stage} ${index}` },
  { title: "Node", cell: ({ node }) => html`<a href=${link("nodes", node)}>${node}</a>` },
  { title: "Why there", kind: "prose", cell: ({ reason }) => html`<${Words} text=${reason} />` },
  {
    title: "Cost of the best nodes",
    kind: "prose",
    cell: ({ alternatives, stays_because }) =>
      stays_because
        ? html`<span class="muted"><${Words} text="it stays: ${stays_because}" /></span>`
        : alternatives
            .slice(0, 4)
            .map(({ node, cost_ms }) => `${node} ${duration(cost_ms)}`)
            .join(" · "),
  },
];

/** @param {import("../pages/plan.js").View} props */
export function Reasons({ plan, stage }) {
  // Each share is placed by itself, and has an explanation of its own.
  const instances = plan.instances.filter((each) => !stage || each.stage === stage.name);
  const isAtSites = plan.sites && instances.every(({ site }) => site !== undefined);
  if (isAtSites) return html`<${Notice}>This runs at each site. Choose one under Sites.<//>`;
  return html`<${Explanation} plan=${plan} stage=${stage} />`;
}

/** @param {Pick<import("../pages/plan.js").View, "plan" | "stage">} props */
function Explanation({ plan, stage }) {
  const { data, error } = useResource(
    path`/v1/plans/${plan.name}/explanation` + (stage ? path`?stage=${stage.name}` : ""),
    3000,
  );
  const policy = data && `Policy ${data.policy}${data.aim ? `, aiming at ${data.aim}` : ""}; adapt = ${data.adapt}`;
  return html`<${Refusal} error=${error} />
    <${Card} title="What the cluster did unasked" flush actions=${html`<span class="muted">${policy}</span>`}>
      <${Table} label="Actions" columns=${ACTIONS} rows=${data?.actions.toReversed()} empty="Nothing so far." />
    <//>
    <${Operations} plan=${plan.name} />
    <${Card} title="Why each instance is where it is" flush><${Table} label="Placement" columns=${WHEREABOUTS} rows=${data?.instances} /><//>`;
}
