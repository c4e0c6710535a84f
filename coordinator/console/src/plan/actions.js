// The buttons that act on a plan.

import { useState } from "../../vendor/preact.js";
import { get, path, request, send } from "../api.js";
import { plural } from "../format.js";
import { html } from "../html.js";
import { follow } from "../operations.js";
import { useList } from "../polling.js";
import { can } from "../roles.js";
import { go, link } from "../router.js";
import { groupBy } from "../totals.js";
import { Button } from "../widgets/button.js";
import { Dialog, DialogButton } from "../widgets/dialog.js";
import { Checkbox, Field } from "../widgets/field.js";
import { toast } from "../widgets/toast.js";
import { isShare, nameOf, runOf } from "./shares.js";

/**
 * @typedef {import("../types.js").Plan} Plan
 * @typedef {{plan: Plan, onChange: () => unknown, onClose: () => void}} Opened
 */

const FORCE = "Even if its state changes so fast that the pause will be long";

/**
 * The header that has a request refused if the plan is no longer as it was when the dialog opened.
 * @param {Plan} plan
 */
function useSeen({ run, version }) {
  return useState({ "If-Match": `"${run}.${version}"` })[0];
}

/** @param {{plan: Plan, onChange: () => unknown}} props */
export function PlanActions({ plan, onChange }) {
  if (isShare(plan.name))
    return html`<${Button} icon="workflow" href=${link("plans", plan.name.split("@")[0])}>The whole plan<//>`;
  if (!can("operator")) return null;
  const opening = (/** @type {Function} */ dialog) => (/** @type {() => void} */ close) =>
    html`<${dialog} plan=${plan} onChange=${onChange} onClose=${close} />`;
  return html`<${RunButton} plan=${plan} onChange=${onChange} />
    <${Button} icon="pencil" href=${link("editor", plan.name)}>Edit<//>
    <${DialogButton} icon="undo-2" disabled=${plan.version < 2} dialog=${opening(RollbackDialog)}>Roll back<//>
    <${DialogButton} kind="danger" icon="trash-2" dialog=${opening(DeleteDialog)}>Delete<//>`;
}

/**
 * Pauses, resumes or runs again. It is one button, so that it keeps the focus.
 * @param {{plan: Plan, small?: boolean, onChange: () => unknown}} props
 */
export function RunButton({ plan, small, onChange }) {
  const [isAsking, setAsking] = useState(false);
  const toggle = async () => {
    await send("POST", path`/v1/plans/${plan.name}/${plan.paused ? "resume" : "pause"}`);
    toast(`${plan.name} is ${plan.paused ? "resumed" : "paused"}.`);
    await onChange();
  };
  const text = plan.ended_at ? "Run again" : plan.paused ? "Resume" : "Pause";
  return html`<${Button} small=${small} icon=${text === "Pause" ? "pause" : "play"} label=${small ? `${text} ${plan.name}` : undefined} onClick=${plan.ended_at ? () => setAsking(true) : toggle}>${text}<//>
    ${isAsking && html`<${RunAgainDialog} plan=${plan} onChange=${onChange} onClose=${() => setAsking(false)} />`}`;
}

/** @param {Opened} props */
function RunAgainDialog({ plan, onChange, onClose }) {
  const headers = useSeen(plan);
  const run = async () => {
    const { text } = await get(path`/v1/plans/${plan.name}/versions/${plan.version}`);
    // It is sent as it is, since parsing JSON would turn 1.0 into 1.
    const type = text.trimStart().startsWith("{") ? "application/json" : "application/toml";
    await request("PUT", path`/v1/plans/${plan.name}`, { plan: text, headers: { ...headers, "Content-Type": type } });
    toast(`${plan.name} runs again.`);
    await onChange();
  };
  return html`<${Dialog} title="Run ${plan.name} again" action="Run" onSubmit=${run} onClose=${onClose}>
    <p>It starts from scratch, with no state. Its sinks write their records anew.</p>
  <//>`;
}

/** @param {Opened & {to?: number}} props */
export function RollbackDialog({ plan, to, onChange, onClose }) {
  const headers = useSeen(plan);
  /** @type {{version: number}[]} */
  const versions = useList(path`/v1/plans/${plan.name}/versions`).data ?? [];
  const earlier = versions
    .map(({ version }) => version)
    .filter((version) => version < plan.version)
    .sort((a, b) => b - a);
  const rollBack = async (/** @type {Record<string, string>} */ values) => {
    const json = { to: Number(values.to), discard_state: values.discard === "on" };
    const { status } = await request("POST", path`/v1/plans/${plan.name}/rollback`, { json, headers });
    toast(
      status === 202
        ? "The rollback is under way. Actions shows how far it is."
        : `${plan.name} has the text of version ${json.to} again.`,
    );
    await onChange();
  };
  return html`<${Dialog} title="Roll ${plan.name} back" action="Roll back" onSubmit=${rollBack} onClose=${onClose}>
    <p>The earlier text is applied as a new version. Stages that are the same keep their state.</p>
    <${Field} label="To">
      <select name="to" required>${earlier.map((version) => html`<option value=${version} defaultSelected=${version === to}>version ${version}</option>`)}</select>
    <//>
    <${Checkbox} name="discard" label="Discard state that does not fit that version" />
  <//>`;
}

/** @param {Opened} props */
function DeleteDialog({ plan, onClose }) {
  const headers = useSeen(plan);
  const remove = async () => {
    await request("DELETE", path`/v1/plans/${plan.name}`, { headers });
    toast(`${plan.name} is deleted.`);
    go(link("plans"));
  };
  return html`<${Dialog} title="Delete ${plan.name}" action="Delete" danger onSubmit=${remove} onClose=${onClose}>
    <p>It stops, and its state and versions are removed. This cannot be undone.</p>
  <//>`;
}

/** @param {import("../pages/plan.js").View} props */
export function StageActions({ plan, stages, stage, onChange }) {
  if (!can("operator") || plan.ended_at) return null;
  const first = (stage ?? stages.find(({ role }) => role === "operator") ?? stages[0]).name;
  const opening = (/** @type {Function} */ dialog) => (/** @type {() => void} */ close) =>
    html`<${dialog} plan=${plan} stage=${first} onChange=${onChange} onClose=${close} />`;
  return html`<${DialogButton} icon="arrow-right-left" dialog=${opening(MoveDialog)}>Move<//>
    <${DialogButton} icon="scaling" dialog=${opening(ScaleDialog)}>Scale<//>`;
}

/** @param {Event} event */
function valueOf(event) {
  return /** @type {HTMLSelectElement} */ (event.currentTarget).value;
}

/** @param {Opened & {stage: string, index?: number, site?: string}} props */
export function MoveDialog({ plan, stage, index = 0, site, onChange, onClose }) {
  /** @type {import("../types.js").Node[] | undefined} */
  const nodes = useList("/v1/nodes").data;
  const [chosen, choose] = useState(
    nameOf({ stage, index, site: site ?? plan.instances.find((each) => each.stage === stage)?.site }),
  );
  const instance = plan.instances.find((each) => nameOf(each) === chosen);
  const targets = nodes?.filter(({ name, status }) => status === "up" && name !== instance?.node);
  const move = async (/** @type {Record<string, string>} */ { to, force }) => {
    if (!instance) throw new Error("The plan no longer has this instance.");
    const json = { instance: instance.index, to, force: force === "on" };
    follow(await send("POST", path`/v1/plans/${runOf(plan, instance)}/stages/${instance.stage}/migrate`, json)).then(
      onChange,
    );
  };
  return html`<${Dialog} title="Move an instance" action="Move" onSubmit=${move} onClose=${onClose}>
    <p>It takes its state along, and keeps running while that is copied.</p>
    <${Field} label="Instance">
      <select value=${chosen} onChange=${(/** @type {Event} */ event) => choose(valueOf(event))}>
        ${plan.instances.map((each) => html`<option value=${nameOf(each)}>${nameOf(each)}, on ${each.node}</option>`)}
      </select>
    <//>
    <${Field} label="To node" error=${targets?.length === 0 ? "No other node is up." : undefined}>
      <select name="to" required>${targets?.map(({ name, site, instances }) => html`<option key=${name} value=${name}>${name} (${site === name ? "" : `${site}, `}${plural(instances, "instance")})</option>`)}</select>
    <//>
    <${Checkbox} name="force" label=${FORCE} />
  <//>`;
}

/** @param {Opened & {stage: string}} props */
function ScaleDialog({ plan, stage, onChange, onClose }) {
  // A stage with `each` is scaled at one site at a time.
  const titleOf = (/** @type {{stage: string, site?: string}} */ { stage, site }) =>
    site === undefined ? stage : `${stage} at ${site}`;
  const stages = groupBy(plan.instances, titleOf);
  const [chosen, choose] = useState(titleOf(plan.instances.find((each) => each.stage === stage) ?? { stage }));
  const instances = stages.get(chosen) ?? [];
  const present = instances.length;
  const scale = async (/** @type {Record<string, string>} */ { parallelism, force }) => {
    const [first] = instances;
    if (!first) throw new Error("This stage does not run just now.");
    const json = { parallelism: Number(parallelism), force: force === "on" };
    follow(await send("POST", path`/v1/plans/${runOf(plan, first)}/stages/${first.stage}/scale`, json)).then(onChange);
  };
  return html`<${Dialog} title="Scale a stage" action="Scale" onSubmit=${scale} onClose=${onClose}>
    <p>Its keys are shared out anew while it runs.</p>
    <${Field} label="Stage">
      <select value=${chosen} onChange=${(/** @type {Event} */ event) => choose(valueOf(event))}>
        ${[...stages.keys()].map((name) => html`<option value=${name}>${name}</option>`)}
      </select>
    <//>
    <${Field} label="Instances" hint="It has ${present} now."><input key=${chosen} name="parallelism" type="number" min="1" required defaultValue=${present + 1} /><//>
    <${Checkbox} name="force" label=${FORCE} />
  <//>`;
}
