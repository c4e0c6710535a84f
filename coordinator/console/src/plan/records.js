import { useRef, useState } from "../../vendor/preact.js";
import { path } from "../api.js";
import { html } from "../html.js";
import { writeJson } from "../json.js";
import { useResource } from "../polling.js";
import { groupBy } from "../totals.js";
import { Button } from "../widgets/button.js";
import { Choice } from "../widgets/choices.js";
import { Card, Refusal } from "../widgets/page.js";
import { MAX_SERIES, Plot } from "../widgets/plot.js";
import { Table } from "../widgets/table.js";

/**
 * @typedef {import("../types.js").RecordField} RecordField
 * @typedef {{site?: string, instance: number, number: number | bigint, record: Record<string, unknown>}} Sampled
 * @typedef {{fields: RecordField[], records: Sampled[] | undefined, error?: import("../api.js").ApiError}} Sample
 */

const PLOTTED = 300;
const LISTED = 15;
const MAX_CELL_CHARACTERS = 300;
const FIGURE = new Intl.NumberFormat("en", { maximumSignificantDigits: 6 });
const LARGE_FIGURE = new Intl.NumberFormat("en", { maximumSignificantDigits: 3, notation: "scientific" });

/** @param {import("../pages/plan.js").View} props */
export function Records({ plan, stages, stage }) {
  const shown = stage ?? stages.find(({ role }) => role === "operator") ?? stages[0];
  if (plan.ended_at) return html`<${Card}><p class="empty">The plan has ended, so no records pass.</p><//>`;
  return html`<${StageRecords} key="${shown.name} ${plan.run} ${plan.version}" plan=${plan.name} stage=${shown} />`;
}

/** @param {{plan: string, stage: import("../types.js").Stage}} props */
function StageRecords({ plan, stage }) {
  const [isFrozen, setFrozen] = useState(false);
  const [chosen, choose] = useState(/** @type {{field?: string, by?: string}} */ ({}));
  const route = path`/v1/plans/${plan}/stages/${stage.name}/sample?limit=50&side=`;
  const before = useSample(stage.role === "source" || isFrozen ? null : `${route}in`);
  const after = useSample(stage.role === "sink" || isFrozen ? null : `${route}out`);
  const sides = [
    ...(stage.role === "source" ? [] : [{ title: `Before ${stage.name}`, ...before }]),
    ...(stage.role === "sink" ? [] : [{ title: `After ${stage.name}`, ...after }]),
  ];

  const fields = sides.flatMap((side) => side.fields);
  const records = sides.flatMap((side) => side.records ?? []);
  const named = (/** @type {string[]} */ types) => [
    ...new Set(fields.filter(({ type }) => types.includes(type)).map(({ name }) => name)),
  ];
  const [numbers, texts] = [[...new Set([...named(["float"]), ...named(["int"])])], named(["text", "bool"])];
  const valuesOf = (/** @type {string} */ name) => new Set(records.map(({ record }) => textOf(record[name])));
  const field = chosen.field ?? numbers[0];
  const by = chosen.by ?? texts.find((name) => valuesOf(name).size > 1 && valuesOf(name).size <= MAX_SERIES) ?? "";
  // Both sides have one scale and one colour for each group, so that they can be compared.
  const groups = by ? [...valuesOf(by)].sort().slice(0, MAX_SERIES) : [field];
  const values = records.map(({ record }) => numberOf(record[field])).filter((value) => value !== null);
  const range = values.length ? [Math.min(...values), Math.max(...values)] : undefined;

  return html`<div class="row toolbar">
      <span class="muted">A live sample. Choose another stage in the graph.</span>
      ${
        field &&
        html`<${Choice} label="Plot" choices=${numbers.map((name) => [name, name])} value=${field} onChange=${(/** @type {string} */ name) => choose({ ...chosen, field: name })} />
        <${Choice} label="Lines by" choices=${[["", "nothing"], ...named(["text", "bool", "int"]).map((name) => [name, name])]} value=${by} onChange=${(/** @type {string} */ name) => choose({ ...chosen, by: name })} />`
      }
      <${Button} icon=${isFrozen ? "play" : "pause"} onClick=${() => setFrozen(!isFrozen)}>${isFrozen ? "Follow" : "Freeze"}<//>
    </div>
    <div class="halves">
      ${sides.map(({ title, fields, records, error }) => {
        const lines = groupBy(records ?? [], ({ record }) => (by ? textOf(record[by]) : field));
        const series = groups
          .map((name, colour) => ({
            name,
            colour,
            values: (records ?? []).map((each) =>
              !by || textOf(each.record[by]) === name ? numberOf(each.record[field]) : null,
            ),
          }))
          .filter(({ name }) => lines.has(name));
        return html`<${Card} key=${title} title=${title} flush>
          ${error && html`<div class="card-body"><${Refusal} error=${error} /></div>`}
          ${
            field && records?.length
              ? html`<div class="card-body sample-plot">
            ${
              fields.some(({ name }) => name === field)
                ? html`<${Plot} label="${field}, ${title.toLowerCase()}" isSequence xs=${records.map((_, index) => index)} series=${series} range=${range} format=${figure} />`
                : html`<p class="empty">These records have no field ${field}.</p>`
            }
          </div>`
              : null
          }
          <${Table} label=${title} columns=${fields.map(columnOf)} rows=${records?.slice(-LISTED).toReversed()} empty="No record has passed yet." />
        <//>`;
      })}
    </div>`;
}

/**
 * Gathers what successive polls give.
 * @param {string | null} url null keeps what there is
 * @returns {Sample}
 */
function useSample(url) {
  const { data, error } = useResource(url, 700);
  const kept = useRef(/** @type {Sample & {from?: unknown}} */ ({ fields: [], records: undefined }));
  if (data && data !== kept.current.from) {
    const all = /** @type {Sampled[]} */ ([...(kept.current.records ?? []), ...data.records]);
    const records = [
      ...new Map(all.map((each) => [`${each.site} ${each.instance} ${each.number}`, each])).values(),
    ].slice(-PLOTTED);
    kept.current = { from: data, fields: data.fields, records };
  }
  return { ...kept.current, error };
}

/**
 * @param {RecordField} field
 * @returns {import("../widgets/table.js").Column<Sampled>}
 */
function columnOf({ name, type }) {
  return {
    title: name,
    kind: type === "int" || type === "float" ? "number" : undefined,
    cell: ({ record }) => {
      const text = textOf(record[name]);
      return html`<code class=${record[name] == null ? "muted" : ""}>${text.length > MAX_CELL_CHARACTERS ? `${text.slice(0, MAX_CELL_CHARACTERS)}…` : text}</code>`;
    },
  };
}

/** @param {unknown} value */
function textOf(value) {
  return typeof value === "string" ? value : writeJson(typeof value === "function" ? null : (value ?? null));
}

/** @param {unknown} value */
function numberOf(value) {
  return typeof value === "number" || typeof value === "bigint" ? Number(value) : null;
}

/** @param {number} value a large one is plainly rounded, since a plot has only doubles */
function figure(value) {
  return (Math.abs(value) < 1e7 ? FIGURE : LARGE_FIGURE).format(value);
}
