import { dateTime } from "../format.js";
import { html } from "../html.js";
import { outcomeOf, purposeOf } from "../operations.js";
import { useResource } from "../polling.js";
import { link } from "../router.js";
import { Badge, Status } from "../widgets/badge.js";
import { Button } from "../widgets/button.js";
import { Card, Page, Refusal } from "../widgets/page.js";
import { usePager } from "../widgets/pager.js";
import { Table } from "../widgets/table.js";
import { Words } from "../widgets/words.js";

/**
 * @typedef {import("../types.js").Operation} Operation
 * @typedef {{id: number, time: string, user: string, via: string, address: string, action: string, method: string, path: string, status: number, plan: string | null, operation: number | null, detail: string | null}} Entry
 */

/**
 * What one user has asked for, or without `user`, everybody.
 * @param {{user?: string, isOwn?: boolean}} props
 */
export function HistoryPage({ user, isOwn }) {
  const { rows, error, buttons } = usePager("/v1/audit", { user }, 3000);
  const newest = Math.max(0, ...(rows ?? []).map(({ operation }) => operation ?? 0));
  /** @type {Operation[]} */
  const known = useResource(newest ? `/v1/operations?limit=200&before=${newest + 1}` : null, 3000).data ?? [];
  const operationOf = (/** @type {Entry} */ entry) => known.find(({ id }) => id === entry.operation);

  /** @type {(import("../widgets/table.js").Column<Entry> | false)[]} */
  const columns = [
    { title: "Time", cell: ({ time }) => dateTime(time) },
    !user && {
      title: "User",
      cell: (entry) => entry.user && html`<a href=${link("audit", entry.user)}>${entry.user}</a>`,
    },
    { title: "Action", cell: ({ action }) => action },
    { title: "Plan", cell: ({ plan }) => plan && html`<a href=${link("plans", plan)}>${plan}</a>` },
    {
      title: "Outcome",
      cell: (entry) => {
        const operation = operationOf(entry);
        if (operation) return html`<${Status} state=${operation.state} />`;
        return html`<${Badge} tone=${entry.status < 400 ? "good" : "bad"}>${entry.status < 400 ? "accepted" : `refused, ${entry.status}`}<//>`;
      },
    },
    {
      title: "Details",
      kind: "prose",
      cell: (entry) => {
        const operation = operationOf(entry);
        const words = operation
          ? [purposeOf(operation), outcomeOf(operation)].filter(Boolean).join(": ")
          : entry.detail;
        return html`<${Words} text=${words} /><div class="muted"><code>${entry.method} ${entry.path}</code></div>`;
      },
    },
    { title: "From", cell: ({ address, via }) => html`${address}<div class="muted">${via}</div>` },
  ];
  return html`<${Page} title=${isOwn ? "My history" : user ? `History of ${user}` : "Audit log"} subtitle="Every request that changed something, or tried to."
    actions=${user && !isOwn && html`<${Button} href=${link("audit")} icon="users">All users<//>`}>
    <${Refusal} error=${error} />
    <${Card} title="The latest requests" flush actions=${buttons}>
      <${Table} label="Requests" columns=${columns} rows=${rows} rowKey=${(/** @type {Entry} */ { id }) => id} empty="There has been none yet." />
    <//>
  <//>`;
}
