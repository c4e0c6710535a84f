import { path, send } from "../api.js";
import { html } from "../html.js";
import { hasEnded, outcomeOf, purposeOf } from "../operations.js";
import { can } from "../roles.js";
import { link } from "../router.js";
import { Status } from "../widgets/badge.js";
import { Button } from "../widgets/button.js";
import { Card, Page, Refusal } from "../widgets/page.js";
import { usePager } from "../widgets/pager.js";
import { Table } from "../widgets/table.js";
import { Words } from "../widgets/words.js";

/** @typedef {import("../types.js").Operation} Operation */

export function OperationsPage() {
  return html`<${Page} title="Operations" subtitle="Moves, scaling, changes and drains, whoever began them."><${Operations} /><//>`;
}

/** @param {{plan?: string}} props */
export function Operations({ plan }) {
  const { rows, error, refresh, buttons } = usePager("/v1/operations", { plan }, 1500);
  const cancel = (/** @type {number} */ id) => send("POST", path`/v1/operations/${id}/cancel`).then(refresh);
  /** @type {(import("../widgets/table.js").Column<Operation> | false)[]} */
  const columns = [
    { title: "No.", cell: ({ id }) => id },
    !plan && {
      title: "Plan",
      cell: (operation) => operation.plan && html`<a href=${link("plans", operation.plan)}>${operation.plan}</a>`,
    },
    {
      title: "Operation",
      kind: "prose",
      cell: (operation) => html`<${Words} text=${purposeOf(operation)} />
        <div class="muted"><${Words} text=${operation.reason ?? (operation.part_of && `Part of no. ${operation.part_of}`)} /></div>`,
    },
    { title: "State", cell: ({ state }) => html`<${Status} state=${state} />` },
    {
      title: "Outcome",
      kind: "prose",
      cell: (operation) =>
        !hasEnded(operation) && operation.progress !== undefined
          ? html`<progress aria-label="Progress" value=${operation.progress} />`
          : html`<${Words} text=${outcomeOf(operation)} />`,
    },
    can("operator") && {
      title: "Actions",
      kind: "actions",
      cell: (operation) =>
        !hasEnded(operation) &&
        html`<${Button} small label="Cancel operation ${operation.id}" onClick=${() => cancel(operation.id)}>Cancel<//>`,
    },
  ];
  return html`<${Refusal} error=${error} />
    <${Card} title="The latest operations" flush actions=${buttons}>
      <${Table} label="Operations" columns=${columns} rows=${rows} rowKey=${(/** @type {Operation} */ { id }) => id} empty="There has been no operation yet." />
    <//>`;
}
