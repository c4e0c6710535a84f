import { HEIGHT, WIDTH } from "./layout.js";
import { REJECTED, senderOf } from "./stages.js";

/** @typedef {import("./draft.js").Point} Point */

/** From a stage's left edge, as in editor.css. */
const REJECTED_PORT_X = WIDTH - 24;
const CLEARANCE = 18;
const CORNER = 8;

/**
 * @param {Map<string, Point>} positions
 * @param {string} output
 * @param {Point} end
 * @returns {{d: string, middle: Point}} an SVG path, and a point on it
 */
export function route(positions, output, end) {
  const { x, y } = positions.get(senderOf(output)) ?? end;
  if (output.endsWith(REJECTED)) return below({ x: x + REJECTED_PORT_X, y: y + HEIGHT }, end, [...positions.values()]);
  const start = { x: x + WIDTH, y: y + HEIGHT / 2 };
  const bend = Math.max(28, Math.abs(end.x - start.x) / 2);
  const d = `M${start.x} ${start.y}C${start.x + bend} ${start.y} ${end.x - bend} ${end.y} ${end.x} ${end.y}`;
  return { d, middle: { x: (start.x + end.x) / 2, y: (start.y + end.y) / 2 } };
}

/**
 * Down, along the first lane that no stage is in, and up again if need be.
 * @param {Point} start
 * @param {Point} end
 * @param {Point[]} corners of the stages
 */
function below(start, end, corners) {
  const turn = end.x - CLEARANCE;
  const between = corners.filter(({ x }) => x < Math.max(start.x, turn) && x + WIDTH > Math.min(start.x, turn));
  let lane = Math.max(start.y + CLEARANCE, end.y);
  for (const { y } of between.sort((a, b) => a.y - b.y)) {
    if (lane > y - CORNER && lane < y + HEIGHT + CLEARANCE) lane = y + HEIGHT + CLEARANCE;
  }
  const points = [start, { x: start.x, y: lane }, { x: turn, y: lane }, { x: turn, y: end.y }, end];
  /** @type {(from: Point, to: Point) => string} */
  const near = (from, to) => {
    const share = Math.min(0.5, CORNER / Math.hypot(to.x - from.x, to.y - from.y));
    return `${from.x + (to.x - from.x) * share} ${from.y + (to.y - from.y) * share}`;
  };
  const bends = points
    .slice(1, -1)
    .map((at, index) => `L${near(at, points[index])}Q${at.x} ${at.y} ${near(at, points[index + 2])}`);
  return {
    d: `M${start.x} ${start.y}${bends.join("")}L${end.x} ${end.y}`,
    middle: { x: (start.x + turn) / 2, y: lane },
  };
}
