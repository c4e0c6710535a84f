import { useState } from "../../vendor/preact.js";
import { NATURAL_ORDER } from "../format.js";
import { html } from "../html.js";

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: Row) => import("../html.js").Children} cell
 * @property {(row: Row) => string | number | bigint | null | undefined} [sort] what the user may sort the rows by
 * @property {"number" | "prose" | "actions"} [kind] only prose wraps; the title of actions is not shown
 */

/**
 * @template Row
 * @param {object} props
 * @param {string} props.label
 * @param {(Column<Row> | false)[]} props.columns
 * @param {Row[] | undefined} props.rows undefined while they are being fetched
 * @param {(row: Row, index: number) => string | number} [props.rowKey]
 * @param {import("../html.js").Children} [props.empty] what is said if there are none
 */
export function Table({ label, columns, rows, rowKey = (_, index) => index, empty = "None." }) {
  const [order, setOrder] = useState({ title: "", sign: 1 });
  if (!rows?.length) return html`<p class="empty">${rows ? empty : "Loading…"}</p>`;

  const shown = columns.filter((column) => column !== false);
  const by = shown.find(({ title }) => title === order.title)?.sort;
  const sorted = by ? rows.toSorted((a, b) => order.sign * compare(by(a), by(b))) : rows;
  const heading = (/** @type {Column<Row>} */ { title, sort, kind }) => {
    const sign = title === order.title ? order.sign : 0;
    const text = kind === "actions" ? html`<span class="unseen">${title}</span>` : title;
    return html`<th scope="col" class=${kind} aria-sort=${sort && ["descending", undefined, "ascending"][sign + 1]}>
      ${sort ? html`<button type="button" onClick=${() => setOrder({ title, sign: -sign || 1 })}>${text}</button>` : text}
    </th>`;
  };
  return html`<div class="table-frame">
    <table aria-label=${label}>
      <thead><tr>${shown.map(heading)}</tr></thead>
      <tbody>
        ${sorted.map((row, index) => html`<tr key=${rowKey(row, index)}>${shown.map(({ cell, kind }) => html`<td class=${kind}>${cell(row)}</td>`)}</tr>`)}
      </tbody>
    </table>
  </div>`;
}

/**
 * @param {string | number | bigint | null | undefined} a
 * @param {string | number | bigint | null | undefined} b
 */
function compare(a, b) {
  if (a == null || b == null) return Number(a != null) - Number(b != null);
  return typeof a === "string" && typeof b === "string" ? NATURAL_ORDER.compare(a, b) : Number(a > b) - Number(a < b);
}
