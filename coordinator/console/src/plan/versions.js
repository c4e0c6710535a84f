import { useState } from "../../vendor/preact.js";
import { path } from "../api.js";
import { dateTime, NONE } from "../format.js";
import { html } from "../html.js";
import { useList, useResource } from "../polling.js";
import { can } from "../roles.js";
import { Badge } from "../widgets/badge.js";
import { Button } from "../widgets/button.js";
import { DialogButton } from "../widgets/dialog.js";
import { Card, Refusal } from "../widgets/page.js";
import { Table } from "../widgets/table.js";
import { RollbackDialog } from "./actions.js";

/** @typedef {{version: number, applied_at: string, applied_by: string | null}} Version */

/** @param {import("../pages/plan.js").View} props */
export function Versions({ plan, onChange }) {
  const { data, error } = useList(path`/v1/plans/${plan.name}/versions`, 3000);
  const [chosen, choose] = useState(0);
  const shown = chosen || plan.version;
  const text = useResource(path`/v1/plans/${plan.name}/versions/${shown}`);
  const rollback = (/** @type {number} */ to) => (/** @type {() => void} */ close) =>
    html`<${RollbackDialog} plan=${plan} to=${to} onChange=${onChange} onClose=${close} />`;
  /** @type {import("../widgets/table.js").Column<Version>[]} */
  const columns = [
    {
      title: "Version",
      cell: ({ version }) => html`${version} ${version === plan.version && html`<${Badge} tone="good">in force<//>`}`,
    },
    { title: "Applied", cell: (each) => dateTime(each.applied_at) },
    { title: "By", cell: (each) => each.applied_by ?? NONE },
    {
      title: "Actions",
      kind: "actions",
      cell: ({
        version,
      }) => html`${can("operator") && version < plan.version && html`<${DialogButton} small icon="undo-2" label="Roll back to version ${version}" dialog=${rollback(version)} />`}
        <${Button} small icon="eye" label="Show version ${version}" onClick=${() => choose(version)}>Show<//>`,
    },
  ];
  return html`<${Refusal} error=${error ?? text.error} />
    <div class="halves">
      <${Card} title="Versions" flush>
        <${Table} label="Versions" columns=${columns} rows=${data?.toSorted((a, b) => b.version - a.version)} rowKey=${(/** @type {Version} */ { version }) => version} />
      <//>
      <${Card} title="Text of version ${shown}"><pre class="plan-text">${text.data?.text}</pre><//>
    </div>`;
}
