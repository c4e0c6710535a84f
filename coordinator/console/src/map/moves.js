import { useEffect, useRef, useState } from "../../vendor/preact.js";
import { html } from "../html.js";
import { groupBy } from "../totals.js";
import { clipped } from "../widgets/viewport.js";

/**
 * @typedef {import("../types.js").Plan} Plan
 * @typedef {{key: string, from: string, to: string, stages: string[], isUnderWay?: boolean}} Move
 */

const SHOWN_MS = 7000;

/**
 * The instances that have just changed their node, for whatever reason, and those that are about to.
 * @param {Plan[] | undefined} plans
 * @param {import("../types.js").Operation[] | undefined} operations
 * @returns {Move[]}
 */
export function useMoves(plans, operations = []) {
  const hosts = useRef(/** @type {Map<string, string>} */ (new Map()));
  const [recent, setRecent] = useState(/** @type {(Move & {at: number})[]} */ ([]));
  useEffect(() => {
    const at = performance.now();
    const instances = (plans ?? []).flatMap((plan) =>
      plan.instances.map(({ stage, index, site, node }) => {
        const id = `${plan.name}/${plan.run}/${stage}/${index}/${site}`;
        return { id, stage, from: hosts.current.get(id) ?? node, to: node };
      }),
    );
    hosts.current = new Map(instances.map(({ id, to }) => [id, to]));
    const fresh = [
      ...groupBy(
        instances.filter(({ from, to }) => from !== to),
        ({ from, to }) => `${from} ${to}`,
      ),
    ].map(([way, moved]) => ({
      key: `${way} ${at}`,
      from: moved[0].from,
      to: moved[0].to,
      stages: moved.map(({ stage }) => stage),
      at,
    }));
    const isCurrent = (/** @type {Move & {at: number}} */ move) =>
      at - move.at < SHOWN_MS && !fresh.some(({ from, to }) => from === move.from && to === move.to);
    setRecent((before) =>
      fresh.length || !before.every(isCurrent) ? [...before.filter(isCurrent), ...fresh] : before,
    );
  }, [plans]);

  const underWay = operations.flatMap(({ id, kind, state, stage = "", from, to }) =>
    kind === "migrate" &&
    state === "running" &&
    from &&
    to &&
    !recent.some((move) => move.from === from && move.to === to)
      ? [{ key: `operation ${id}`, from, to, stages: [stage], isUnderWay: true }]
      : [],
  );
  return [...underWay, ...recent];
}

/** @param {{moves: Move[], places: Map<string, import("./layout.js").Point>, radius: number}} props */
export function Moves({ moves, places, radius }) {
  return moves.map(({ key, from, to, stages, isUnderWay }) => {
    const [a, b] = [places.get(from), places.get(to)];
    if (!a || !b) return null;
    const text = clipped(stages[0], 18) + (stages.length > 1 ? ` +${stages.length - 1}` : "");
    const [width, lift] = [text.length * 6.8 + 20, radius + 16];
    const above = (/** @type {number} */ y) => Math.max(13, y - lift);
    const way = `M${a.x} ${above(a.y)} Q${(a.x + b.x) / 2} ${above(Math.min(a.y, b.y) - 40)} ${b.x} ${above(b.y)}`;
    return html`<g key=${key} class="map-move ${isUnderWay ? "under-way" : ""}" role="img" aria-label="${stages.join(", ")} ${isUnderWay ? "is moving" : "moved"} from ${from} to ${to}">
      <path d=${way} />
      <g class="traveller" style=${{ offsetPath: `path("${way}")` }}>
        <rect x=${-width / 2} y="-11" width=${width} height="22" rx="11" /><text y="4">${text}</text>
      </g>
    </g>`;
  });
}
