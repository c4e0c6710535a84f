import { useMemo } from "../../vendor/preact.js";
import { count, duration, percent, rate } from "../format.js";
import { html } from "../html.js";
import { groupBy, highest, leadsToCore, sum } from "../totals.js";
import { toneOfShare } from "../widgets/figures.js";
import { useSize } from "../widgets/size.js";
import { clipped, Viewport } from "../widgets/viewport.js";
import { HEIGHT, layOut, WIDTH } from "./graph-layout.js";

/**
 * @typedef {import("../types.js").Instance} Instance
 * @typedef {import("../types.js").Stage} Stage
 * @typedef {{x: number, y: number}} Point
 */

/** A stage that waits for more of its time than this is held back by its receivers. */
const BLOCKED_SHARE = 0.2;

/** @param {{plan: import("../types.js").Plan, stages: Stage[], chosen: string | undefined, addressOf: (stage?: string) => string}} props */
export function Graph({ plan, stages, chosen, addressOf }) {
  const [frame, size] = useSize();
  const { places, edges, world } = useMemo(() => layOut(stages, size.width), [stages, size.width]);
  const instances = groupBy(plan.instances, ({ stage }) => stage);
  const isShared = (/** @type {string} */ stage) => instances.get(stage)?.some(({ site }) => site === undefined);
  const height = Math.min(520, Math.max(170, world.height * Math.min(1, (size.width || Infinity) / world.width) + 48));
  return html`<div ref=${frame} class="drawing" style=${{ height: `${Math.round(height)}px` }}>
    ${
      size.width > 0 &&
      html`<${Viewport} label="Graph of the plan" size=${size} world=${world}>
      ${edges.map((edge) => html`<${Edge} ...${edge} senders=${instances.get(edge.from) ?? []} isShared=${isShared(edge.to)} />`)}
      ${stages.map((stage) => {
        const isChosen = stage.name === chosen;
        return html`<${Box} key=${stage.name} stage=${stage} at=${places.get(stage.name)} instances=${instances.get(stage.name) ?? []} isChosen=${isChosen} href=${addressOf(isChosen ? undefined : stage.name)} />`;
      })}
    <//>`
    }
  </div>`;
}

/** @param {{to: string, port: string, way: string, label: Point, end: Point, senders: Instance[], isShared?: boolean}} props */
function Edge({ to, port, way, label, end, senders, isShared }) {
  const isCrossing = isShared && senders.some(({ site }) => site !== undefined);
  const receives = (/** @type {string} */ stage) => (isCrossing ? leadsToCore(stage) : stage === to);
  const channels = senders.flatMap(({ load }) => load?.channels ?? []).filter(({ stage }) => receives(stage));
  const perSecond = sum(channels, (channel) => channel.records_per_s);
  const names = (/** @type {string | null} */ receiver) => receiver && receives(receiver.split("[")[0]);
  const isHeld = senders.some(
    ({ blocked_by, spooling_for, load }) =>
      names(spooling_for) || (names(blocked_by) && (load?.blocked_share ?? 1) > BLOCKED_SHARE),
  );
  return html`<g class="graph-edge ${port} ${isHeld ? "warn" : perSecond > 0 ? "busy" : ""}">
    <path d=${way} />
    <path class="head" d="M${end.x - 1} ${end.y - 4} l7 4 l-7 4z" />
    <text x=${label.x} y=${label.y}>${port === "main" ? channels.length > 0 && rate(perSecond) : port}</text>
  </g>`;
}

/** @param {{stage: Stage, at: Point, instances: Instance[], isChosen: boolean, href: string}} props */
function Box({ stage: { name, role, type }, at, instances, isChosen, href }) {
  const isSink = role === "sink";
  const total = sum(instances, (each) => (isSink ? each.records_in : each.records_out));
  const perSecond = instances.some(({ load }) => load)
    ? sum(instances, ({ load }) => (isSink ? load?.records_in_per_s : load?.records_out_per_s))
    : null;
  const latency = highest(instances, (each) => (isSink ? each.latency_ms?.p50 : each.load?.process_ms?.p50));
  const [busy, blocked] = [
    highest(instances, ({ load }) => load?.busy_share),
    highest(instances, ({ load }) => load?.blocked_share),
  ];
  const nodes = [...new Set(instances.map(({ node }) => node))];
  const where = nodes.length === 1 ? nodes[0] : `${nodes.length} nodes`;
  const flag = flagOf(instances, blocked);
  const words = `${name}, ${type} on ${where}: ${rate(perSecond)}, ${count(total)} in all, latency ${duration(latency)}, busy ${percent(busy)}, blocked ${percent(blocked)}${flag ? `, ${flag.text}` : ""}`;
  const gauge = (
    /** @type {number} */ x,
    /** @type {string} */ title,
    /** @type {number | null} */ share,
    /** @type {string} */ tone,
  ) =>
    html`<text class="small" x=${x} y="94">${title} ${percent(share)}</text>
      <rect class="track" x=${x} y="99" width="66" height="4" rx="2" /><rect class="gauge ${tone}" x=${x} y="99" width=${66 * Math.min(1, share ?? 0)} height="4" rx="2" />`;
  const flagWidth = (flag?.text.length ?? 0) * 5.9 + 14;

  return html`<a href=${href} class="graph-stage ${role} ${flag?.tone ?? ""}" aria-label=${words} aria-current=${isChosen || undefined}>
    <title>${words}</title>
    <g transform="translate(${at.x - WIDTH / 2} ${at.y - HEIGHT / 2})">
      <rect class="body" width=${WIDTH} height=${HEIGHT} rx="10" />
      <circle class="role" cx="16" cy="18" r="4" />
      <text class="title" x="26" y="23">${clipped(name, 17)}</text>
      <text class="small" x="12" y="39">${clipped(`${type}${instances.length > 1 ? ` ×${instances.length}` : ""} · ${where}`, 26)}</text>
      <text class="figure" x="12" y="62">${rate(perSecond)}</text>
      <text class="small end" x=${WIDTH - 12} y="62">${latency !== null && duration(latency)}</text>
      <text class="small" x="12" y="77">${count(total)} in all</text>
      ${gauge(12, "busy", busy, toneOfShare(busy ?? 0))}${gauge(86, "blocked", blocked, "warn")}
      ${flag && html`<g class="flag" transform="translate(${WIDTH - flagWidth - 8} -9)"><rect width=${flagWidth} height="17" rx="8.5" /><text x=${flagWidth / 2} y="12">${flag.text}</text></g>`}
    </g>
  </a>`;
}

/**
 * The most pressing thing to say of a stage.
 * @param {Instance[]} instances
 * @param {number | null} blocked
 */
function flagOf(instances, blocked) {
  const state = ["failed", "unreachable", "moving", "starting"].find((each) =>
    instances.some((instance) => instance.state === each),
  );
  const bottleneck = instances.find((each) => each.bottleneck)?.bottleneck;
  if (state) return { text: state, tone: state === "failed" || state === "unreachable" ? "bad" : "info" };
  if (bottleneck) return { text: `bottleneck: ${bottleneck.cause}`, tone: "bad" };
  if (instances.some((each) => each.spooling_for)) return { text: "spooling", tone: "warn" };
  return (blocked ?? 0) > BLOCKED_SHARE ? { text: "backpressure", tone: "warn" } : undefined;
}
