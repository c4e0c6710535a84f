// From coordinates in eight dimensions and a height to points in a plane, by stress majorisation (SMACOF).

/**
 * @typedef {import("../types.js").Coordinate} Coordinate
 * @typedef {{x: number, y: number}} Point
 */

/** Below 1, so that a continent's sites can be told apart on a map of the world. */
const EXPONENT = 0.6;
/** Distances worked out in one projection, which bounds its time in a cluster of many sites. */
const WORK = 2e6;
export const GOLDEN_ANGLE = 2.39996;

/**
 * How far apart each two places are to be drawn. One with no coordinate gets the mean of the others' distances.
 * @param {(Coordinate | null)[]} coordinates
 */
export function distancesOf(coordinates) {
  const known = coordinates.map((a) =>
    coordinates.map((b) => {
      if (!a || !b) return null;
      const roundTripMs =
        Math.hypot(...a.point_ms.map((part, axis) => part - b.point_ms[axis])) + a.height_ms + b.height_ms;
      return Math.max(roundTripMs, 2) ** EXPONENT;
    }),
  );
  const measured = known.flatMap((row, i) => row.filter((distance, j) => i !== j && distance !== null)).map(Number);
  const usual = measured.length ? measured.reduce((a, b) => a + b) / measured.length : 1;
  return known.map((row, i) => row.map((distance, j) => (i === j ? 0 : (distance ?? usual))));
}

/**
 * @param {number[][]} distances
 * @param {(Point | undefined)[]} before where the places were, from which they move as little as they must
 * @returns {Point[]}
 */
export function project(distances, before) {
  const count = distances.length;
  const start = before.every((point) => !point) ? byLandmarks(distances) : before;
  // Points that coincide, or lie on a line, would stay so.
  let points = distances.map((_, i) => ({
    x: (start[i]?.x ?? 0) + 0.02 * Math.cos(i * GOLDEN_ANGLE),
    y: (start[i]?.y ?? 0) + 0.02 * Math.sin(i * GOLDEN_ANGLE),
  }));
  for (let rounds = Math.min(200, Math.max(5, WORK / count ** 2)); rounds > 0; rounds--) {
    points = points.map((point, i, all) => {
      const next = { x: 0, y: 0 };
      all.forEach((other, j) => {
        const [dx, dy] = [point.x - other.x, point.y - other.y];
        const pull = distances[i][j] / (Math.sqrt(dx * dx + dy * dy) || 1) / count;
        next.x += dx * pull;
        next.y += dy * pull;
      });
      return next;
    });
  }
  return points;
}

/**
 * A first guess, from each place's distances to three that are far apart.
 * @param {number[][]} distances
 * @returns {Point[]}
 */
function byLandmarks(distances) {
  const farthest = (/** @type {number[]} */ row) => row.indexOf(Math.max(...row));
  const west = farthest(distances[0]);
  const east = farthest(distances[west]);
  const north = farthest(distances.map((row) => Math.min(row[west], row[east])));
  return distances.map((row) => ({ x: (row[west] - row[east]) / 2, y: row[north] - (row[west] + row[east]) / 2 }));
}

/**
 * How much the distances have changed, as a share of their size.
 * @param {number[][]} before
 * @param {number[][]} after
 */
export function drift(before, after) {
  let [change, size] = [0, 0];
  before.forEach((row, i) =>
    row.forEach((distance, j) => {
      change += (after[i][j] - distance) ** 2;
      size += distance ** 2;
    }),
  );
  return size && Math.sqrt(change / size);
}
