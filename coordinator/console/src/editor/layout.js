import { graphlib, layout } from "../../vendor/dagre.js";
import { REJECTED, senderOf } from "./stages.js";

/** @typedef {import("./draft.js").Point} Point */

/** Of a stage on the canvas, as in editor.css. */
export const WIDTH = 148;
export const HEIGHT = 54;
export const GRID = 8;
const GAP = 52;

/**
 * The top left corner of each stage. Where the user has placed none, all are laid out from left to right.
 * @param {import("./stages.js").Stage[]} stages
 * @param {Map<string, Point>} placed
 * @returns {Map<string, Point>}
 */
export function arrange(stages, placed) {
  const kept = new Map([...placed].filter(([name]) => stages.some((stage) => stage.name === name)));
  // Rejected records leave downwards, so a sink that takes only those goes below the rest.
  const isAside = (/** @type {(typeof stages)[0]} */ { role, inputs }) =>
    role === "sink" && inputs.length > 0 && inputs.every((input) => input.endsWith(REJECTED));
  const positions = kept.size ? kept : layered(stages.filter((stage) => !isAside(stage)));
  for (const { name, inputs } of stages.filter(({ name }) => !positions.has(name))) {
    const left = (/** @type {string} */ input) => positions.get(senderOf(input))?.x ?? -Infinity;
    positions.set(name, freeSpot(positions, inputs.toSorted((a, b) => left(b) - left(a))[0]));
  }
  return positions;
}

/**
 * @param {Map<string, Point>} positions
 * @param {string | undefined} input it goes to the right of that
 * @returns {Point}
 */
export function freeSpot(positions, input) {
  const taken = [...positions.values()];
  const sender = input === undefined ? undefined : positions.get(senderOf(input));
  const spot = sender ? { x: sender.x + WIDTH + GAP, y: sender.y } : { ...(taken[0] ?? { x: 0, y: 0 }) };
  while (taken.some(({ x, y }) => Math.abs(x - spot.x) < WIDTH + 16 && Math.abs(y - spot.y) < HEIGHT + 24))
    spot.y += GRID;
  return spot;
}

/** @param {import("./stages.js").Stage[]} stages */
function layered(stages) {
  // By number, since the library keeps names as an object's keys.
  const numbers = new Map(stages.map(({ name }, index) => [name, String(index)]));
  const graph = new graphlib.Graph().setGraph({ rankdir: "LR", nodesep: 36, ranksep: GAP });
  for (const number of numbers.values()) graph.setNode(number, { width: WIDTH, height: HEIGHT });
  stages.forEach(({ inputs }, index) => {
    for (const sender of inputs.flatMap((input) => numbers.get(senderOf(input)) ?? [])) {
      graph.setEdge(sender, String(index), {});
    }
  });
  if (stages.length) layout(graph);
  const corner = (/** @type {Point} */ { x, y }) => ({ x: x - WIDTH / 2, y: y - HEIGHT / 2 });
  return new Map([...numbers].map(([name, number]) => [name, corner(graph.node(number))]));
}
