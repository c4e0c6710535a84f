import { useState } from "../../vendor/preact.js";
import { html } from "../html.js";
import { Segments } from "./choices.js";
import { Card } from "./page.js";
import { Plot } from "./plot.js";

/** @typedef {{title: string, series: import("./plot.js").Series[], format: (value: number) => string, range?: [number, number]}} Chart */

/** The step of the coordinator's history. */
export const HISTORY_MS = 5000;

/**
 * Plots of the last hour, or of the end of it.
 * @param {{title: string, times: number[] | undefined, charts: Chart[], note?: import("../html.js").Children}} props
 */
export function History({ title, times, charts, note }) {
  const [spanS, setSpan] = useState(3600);
  const all = times ?? [];
  const isMeasured = (/** @type {number} */ index) =>
    charts.some(({ series }) => series.some(({ values }) => values[index] != null));
  const first = all.findIndex((time, index) => time >= all[all.length - 1] - spanS && isMeasured(index));
  const spans = html`${note && html`<span class="muted">${note}</span>`}
    <${Segments} label="Time shown" choices=${[
      [300, "5 min"],
      [900, "15 min"],
      [3600, "1 hour"],
    ]} value=${spanS} onChange=${setSpan} />`;
  return html`<${Card} title=${title} actions=${spans}>
    ${
      first < 0 || all.length - first < 2
        ? html`<p class="empty">${times ? "Too little has been measured in this time for a plot." : "Loading…"}</p>`
        : html`<div class="plots">
          ${charts.map(
            ({ title, series, ...chart }) => html`<figure key=${title}>
              <figcaption>${title}</figcaption>
              <${Plot} label=${title} xs=${all.slice(first)} series=${series.map((each) => ({ ...each, values: each.values.slice(first) }))} ...${chart} />
            </figure>`,
          )}
        </div>`
    }
  <//>`;
}
