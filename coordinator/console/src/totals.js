// Figures over several nodes or instances.

/**
 * @template Item
 * @param {Item[]} items
 * @param {(item: Item) => number | null | undefined} figure
 */
export function sum(items, figure) {
  return items.reduce((total, item) => total + Number(figure(item) ?? 0), 0);
}

/**
 * @template Item
 * @param {Item[]} items
 * @param {(item: Item) => number | null | undefined} figure
 * @returns {number | null} null if none has the figure
 */
export function highest(items, figure) {
  const known = items.map(figure).filter((value) => value != null);
  return known.length ? known.reduce((a, b) => Math.max(a, b)) : null;
}

/**
 * @template Item
 * @param {Item[]} items
 * @param {(item: Item) => string} keyOf
 * @returns {Map<string, Item[]>}
 */
export function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (groups.has(key)) groups.get(key).push(item);
    else groups.set(key, [item]);
  }
  return groups;
}

/** @param {import("./types.js").Node} node its processors' use, by other programs too */
export function cpuShare({ load }) {
  return load && load.cpu_cores > 0 ? Math.max(0, 1 - load.free_cpu_cores / load.cpu_cores) : null;
}

/** @param {import("./types.js").Node} node */
export function sentBytesPerSecond({ load }) {
  return load && sum(load.links, (link) => link.sent_bytes_per_s);
}

/** @param {import("./types.js").Plan} plan */
export function stateOf(plan) {
  return plan.paused && plan.state === "stopped" ? "paused" : plan.state;
}

/** @param {string} stage of a site's share. Garua adds these, and they are no sinks of the plan's own. */
export function leadsToCore(stage) {
  return /^to-core(-\d+)?$/.test(stage);
}

/**
 * What the plan's sinks take in a second. Only they measure a latency, which tells them from the other stages.
 * @param {import("./types.js").Plan} plan
 */
export function writtenPerSecond({ instances, ended_at }) {
  const own = instances.filter(({ site, stage }) => site === undefined || !leadsToCore(stage));
  return ended_at ? null : sum(own, ({ latency_ms, load }) => latency_ms && load?.records_in_per_s);
}
