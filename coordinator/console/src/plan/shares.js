// The sites of a plan with `each`.

import { path, send } from "../api.js";
import { count, NONE } from "../format.js";
import { html } from "../html.js";
import { can } from "../roles.js";
import { link } from "../router.js";
import { Status } from "../widgets/badge.js";
import { Button } from "../widgets/button.js";
import { Notice } from "../widgets/notice.js";
import { Card } from "../widgets/page.js";
import { Table } from "../widgets/table.js";
import { Words } from "../widgets/words.js";

/** @typedef {import("../types.js").Share} Share */

/** @type {import("../widgets/table.js").Column<Share>[]} */
const COLUMNS = [
  { title: "Site", cell: (share) => html`<${ShareLink} share=${share}>${share.site}<//>`, sort: ({ site }) => site },
  { title: "State", cell: ({ state }) => html`<${Status} state=${state} />`, sort: ({ state }) => state },
  { title: "Version", cell: versionOf, sort: ({ version }) => version },
  { title: "Garua", cell: (share) => share.garua_version, sort: (share) => share.garua_version },
  { title: "Backlog", kind: "number", cell: (it) => count(it.backlog_records), sort: (it) => it.backlog_records },
  { title: "Problem", kind: "prose", cell: ({ problem }) => html`<${Words} text=${problem ?? NONE} />` },
];

/**
 * The name under which the API has the run of an instance.
 * @param {{name: string}} plan
 * @param {{site?: string}} instance
 */
export function runOf({ name }, { site }) {
  return site === undefined || isShare(name) ? name : `${name}@${site}`;
}

/** @param {string} name of a plan */
export function isShare(name) {
  return name.includes("@");
}

/** @param {{stage: string, index: number, site?: string}} instance */
export function nameOf({ stage, index, site }) {
  return `${stage} ${index}${site === undefined ? "" : ` at ${site}`}`;
}

/** @param {Share} share */
export function versionOf({ version, target_version: target }) {
  return version === target ? `v${target}` : `${version === null ? "" : `v${version} `}→ v${target}`;
}

/** @param {{share: Share, children: import("../html.js").Children}} props */
export function ShareLink({ share, children }) {
  if (share.version === null) return html`<span>${children}</span>`;
  return html`<a href=${link("plans", runOf({ name: share.plan }, share))}>${children}</a>`;
}

/** @param {import("../pages/plan.js").View} props */
export function Shares({ plan: { name, version, sites = [], rollout }, onChange }) {
  const goOn = async () => {
    await send("POST", path`/v1/plans/${name}/continue`);
    onChange();
  };
  const actions = rollout && can("operator") && html`<${Button} small icon="play" onClick=${goOn}>Next wave<//>`;
  return html`${
    rollout &&
    html`<${Notice} tone=${rollout.halted ? "warn" : "info"}>
      <${Words} text="Version ${version} is at wave ${rollout.wave + 1} of ${rollout.waves.length}, \`${rollout.waves[rollout.wave]}\`${rollout.halted ? ", and halted" : ""}." />
    <//>`
  }
    <${Card} title="Sites" flush actions=${actions}>
      <${Table} label="Sites" columns=${COLUMNS} rows=${sites} rowKey=${(/** @type {Share} */ { site }) => site} />
    <//>`;
}
