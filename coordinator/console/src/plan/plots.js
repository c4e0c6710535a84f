import { path } from "../api.js";
import { duration, percent, rate, short } from "../format.js";
import { html } from "../html.js";
import { useResource } from "../polling.js";
import { History, HISTORY_MS } from "../widgets/history.js";
import { Refusal } from "../widgets/page.js";
import { MAX_SERIES } from "../widgets/plot.js";

/** @param {import("../pages/plan.js").View} props */
export function Plots({ plan, stages, stage }) {
  const { data, error } = useResource(path`/v1/plans/${plan.name}/history`, HISTORY_MS);
  /** @type {({stage: string} & Record<string, any>)[]} */
  const measured = data?.stages ?? [];
  const names = stage ? [stage.name] : stages.slice(0, MAX_SERIES).map(({ name }) => name);
  const chart = (
    /** @type {string} */ title,
    /** @type {string} */ key,
    /** @type {(value: number) => string} */ format,
  ) => ({
    title,
    format,
    series: names
      .map((name) => ({
        name,
        colour: stages.findIndex((each) => each.name === name),
        values: measured.find((each) => each.stage === name)?.[key] ?? [],
      }))
      .filter(({ values }) => values.some((/** @type {number | null} */ value) => value !== null)),
  });
  const charts = [
    chart("Records in", "records_in_per_s", rate),
    chart("Records out", "records_out_per_s", rate),
    chart("Latency", "latency_ms", duration),
    chart("Busy", "busy_share", percent),
    chart("Blocked by receivers", "blocked_share", percent),
    chart("Records waiting", "queued_records", short),
    chart("Rejected", "rejected_per_s", rate),
  ].filter(({ title, series }) =>
    title === "Rejected" ? series.some(({ values }) => values.some(Boolean)) : series.length > 0,
  );
  const note = !stage && stages.length > MAX_SERIES && `The first ${MAX_SERIES} stages; choose another in the graph.`;
  return html`<${Refusal} error=${error} /><${History} title=${stage ? `Stage ${stage.name}` : "All stages"} times=${data?.times} charts=${charts} note=${note} />`;
}
