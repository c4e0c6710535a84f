import { useLayoutEffect, useRef, useState } from "../../vendor/preact.js";
import uPlot from "../../vendor/uplot.js";
import { clock, NONE } from "../format.js";
import { html } from "../html.js";
import { useStore } from "../store.js";
import { theme } from "../theme.js";
import { useSize } from "./size.js";

/** @typedef {{name: string, values: (number | null)[], colour?: number}} Series */

/** As many as there are colours. */
export const MAX_SERIES = 8;
const HEIGHT = 170;

/**
 * Lines over a shared axis. The legend has the values under the pointer, or else the latest.
 * @param {object} props
 * @param {string} props.label
 * @param {number[]} props.xs rising: seconds since the epoch, unless `isSequence`
 * @param {Series[]} props.series
 * @param {(value: number) => string} props.format
 * @param {boolean} [props.isSequence] the lines pass over gaps, and the scale need not start at 0
 * @param {[number, number]} [props.range] the least that the scale covers
 */
export function Plot({ label, xs, series, format, isSequence = false, range = [0, 1] }) {
  const [frame, { width }] = useSize();
  const plot = useRef(/** @type {uPlot | null} */ (null));
  const [cursor, setCursor] = useState(/** @type {number | null} */ (null));
  const { isDark } = useStore(theme);
  const colours = series.map(({ colour }, index) => `var(--series-${(colour ?? index) % MAX_SERIES})`);
  const latest = useRef({ format, range });
  latest.current = { format, range };

  useLayoutEffect(() => {
    const element = frame.current;
    if (!element || width === 0) return undefined;
    // A canvas knows no CSS variables.
    const resolved = (/** @type {string} */ colour) => {
      element.style.color = colour;
      return getComputedStyle(element).color;
    };
    const axis = {
      stroke: resolved("var(--muted)"),
      font: "11px Inter, sans-serif",
      ticks: { show: false },
      grid: { stroke: resolved("var(--border)"), width: 1 },
    };
    /** @type {uPlot.Options} */
    const options = {
      width,
      height: HEIGHT,
      padding: [10, 24, isSequence ? 10 : 0, 0],
      legend: { show: false },
      cursor: { y: false, drag: { x: false, y: false } },
      scales: {
        x: { time: !isSequence },
        y: {
          range: (_, min, max) => {
            const [low, high] = latest.current.range;
            return uPlot.rangeNum(Math.min(min ?? low, low), Math.max(max ?? high, high), 0.1, true);
          },
        },
      },
      axes: [
        {
          ...axis,
          show: !isSequence,
          grid: { show: false },
          size: 26,
          space: 90,
          values: (_, times) => times.map((time) => clock(time * 1000)),
        },
        { ...axis, size: 66, space: 34, values: (_, values) => values.map(latest.current.format) },
      ],
      series: [
        {},
        ...colours.map((colour) => ({
          stroke: resolved(colour),
          width: 1.6,
          spanGaps: isSequence,
          points: { size: 3, space: 40 },
        })),
      ],
      hooks: { setCursor: [(chart) => setCursor(chart.cursor.idx ?? null)] },
    };
    const chart = (plot.current = new uPlot(options, [[], ...colours.map(() => [])], element));
    return () => {
      plot.current = null;
      chart.destroy();
    };
  }, [width, isDark, colours.join()]);
  useLayoutEffect(() => plot.current?.setData([xs, ...series.map(({ values }) => values)]));

  const shown = (/** @type {Series} */ { values }) => {
    const at = cursor ?? values.length - 1;
    const value = isSequence ? values.findLast((each, index) => index <= at && each !== null) : values[at];
    return value == null ? NONE : format(value);
  };
  return html`<div class="plot">
    <div ref=${frame} class="plot-canvas" role="img" aria-label=${label} />
    <ul class="legend">
      ${series.map((each, index) => html`<li><i style=${{ background: colours[index] }} /><span>${each.name}</span><b>${shown(each)}</b></li>`)}
      ${!isSequence && cursor !== null && xs[cursor] !== undefined && html`<li>at ${clock(xs[cursor] * 1000)}</li>`}
    </ul>
  </div>`;
}
