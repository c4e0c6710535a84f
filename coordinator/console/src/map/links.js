import { bytesPerSecond, duration, percent } from "../format.js";
import { html } from "../html.js";
import { groupBy, highest, sum } from "../totals.js";
import { overlap } from "./layout.js";

/** @typedef {import("./layout.js").Box} Box */

/** Less is probes and gossip. */
const BUSY_BYTES_PER_S = 2000;
/** Of the busiest links, this many flow and have a label. */
const MAX_PROMINENT = 14;
const MAX_DRAWN = 400;

/**
 * The traffic between each two sites, or only that of one node.
 * @param {{nodes: import("../types.js").Node[], sites: Map<string, Box>, only: string | null}} props
 */
export function Links({ nodes, sites, only }) {
  const siteOf = new Map(nodes.map(({ name, site }) => [name, site]));
  const ways = nodes.flatMap(({ name, site, load }) =>
    (load?.links ?? [])
      .filter(({ to }) => only === null || only === name || only === to)
      .map((link) => ({ ...link, ends: [site, siteOf.get(link.to) ?? site] })),
  );
  const silent = new Set(
    [...groupBy(nodes, ({ site }) => site)]
      .filter(([, all]) => all.every(({ status }) => status === "down" || status === "suspect"))
      .map(([site]) => site),
  );
  const pairs = [
    ...groupBy(
      ways.filter(({ ends }) => ends[0] !== ends[1]),
      ({ ends }) => JSON.stringify(ends.toSorted()),
    ),
  ]
    .map(([key, both]) => ({
      key,
      both,
      ends: both[0].ends.toSorted(),
      rate: sum(both, (way) => way.sent_bytes_per_s),
    }))
    .sort((a, b) => b.rate - a.rate)
    .slice(0, MAX_DRAWN);

  const taken = [...sites.values()];
  const drawn = pairs.map(({ key, both, ends, rate }, rank) => {
    const isForward = sum(both, (way) => (way.ends[0] === ends[0] ? way.sent_bytes_per_s : 0)) >= rate / 2;
    const [from, to] = (isForward ? ends : ends.toReversed()).map((site) => /** @type {Box} */ (sites.get(site)));
    const loss = highest(both, (way) => way.loss_share);
    const isCut = ends.some((site) => silent.has(site));
    const trouble = both.some((way) => way.full) ? "full" : loss ? `${percent(loss)} lost` : "";
    const isBusy = rate >= BUSY_BYTES_PER_S && !isCut;
    const isProminent = rank < MAX_PROMINENT && !isCut;
    const text = [bytesPerSecond(rate), duration(Math.round(highest(both, (way) => way.round_trip_ms) ?? 0)), trouble]
      .filter(Boolean)
      .join(" · ");
    const label =
      isProminent && (isBusy || trouble || only !== null || pairs.length <= 3)
        ? freeSpot(from, to, text, taken)
        : undefined;
    const tone = isCut ? "cut" : trouble ? "warn" : isBusy ? "busy" : "";
    const line = {
      x1: from.x,
      y1: from.y,
      x2: to.x,
      y2: to.y,
      "stroke-width": isBusy ? Math.min(7, 1.6 + 1.3 * Math.log10(rate / BUSY_BYTES_PER_S)) : 1,
    };
    return { key, line, text, label, tone, flows: isBusy && isProminent, title: `${ends.join(" – ")}: ${text}` };
  });
  return html`${drawn.map(
    ({ key, line, tone, flows, title }) => html`<g key=${key} class="map-link ${tone}">
      <title>${title}</title><line ...${line} />${flows && html`<line class="flow" ...${line} />`}
    </g>`,
  )}
  ${drawn.map(
    ({ key, label, text, tone }) =>
      label &&
      html`<g key="label ${key}" class="map-label ${tone}" transform="translate(${label.x} ${label.y})">
      <rect x=${-label.width / 2} y=${-label.height / 2} width=${label.width} height=${label.height} rx="9" /><text y="3.6">${text}</text>
    </g>`,
  )}`;
}

/**
 * Takes a place on the line where a label covers nothing, if there is one.
 * @param {Box} from
 * @param {Box} to
 * @param {string} text
 * @param {Box[]} taken
 */
function freeSpot(from, to, text, taken) {
  const spot = [0.5, 0.42, 0.58, 0.34, 0.66, 0.26, 0.74]
    .map((share) => ({
      x: from.x + (to.x - from.x) * share,
      y: from.y + (to.y - from.y) * share,
      width: text.length * 5.7 + 12,
      height: 18,
    }))
    .find((box) => !taken.some((other) => overlap(box, other, 2)));
  if (spot) taken.push(spot);
  return spot;
}
