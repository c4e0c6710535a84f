// Where each site and node is drawn. A site is a box with its nodes in a grid, and no two boxes overlap.

import { NATURAL_ORDER } from "../format.js";
import { groupBy, sum } from "../totals.js";
import { GOLDEN_ANGLE, distancesOf, drift, project } from "./projection.js";

/**
 * @typedef {import("./projection.js").Point} Point
 * @typedef {import("./projection.js").Coordinate} Coordinate
 * @typedef {{width: number, height: number}} Size
 * @typedef {Point & Size} Box its point is its centre
 * @typedef {Size & {name: string, hasTitle: boolean, members: (Point & {name: string})[]}} Shape its members lie around its centre
 * @typedef {{sites: (Shape & Point)[], world: Size, radius: number}} Layout
 */

export const MAX_LABEL = 20;
const CHARACTER_PX = 6.6;
const TITLE_PX = 20;
const MARGIN_PX = 20;
/** Coordinates wander, and a map that followed them would never be still. */
const TOLERATED_DRIFT = 0.12;
/** A map is turned only if that makes it this much larger. */
const WORTH_TURNING = 1.25;
/** Pairs of boxes looked at while they are spread, which bounds its time. */
const SPREAD_WORK = 2e6;

/** Keeps a layout until the sites, their distances or the room have really changed. */
export class Cartographer {
  /** @type {Map<string, Coordinate>} The last of each site, since one that is down may have none. */
  #coordinates = new Map();
  /** @type {Map<string, Point>} */
  #points = new Map();
  /** @type {{signature: string, distances: number[][], layout: Layout} | undefined} */
  #last;

  /**
   * @param {import("../types.js").Node[]} nodes at least one
   * @param {Size} room
   * @returns {Layout}
   */
  layOut(nodes, room) {
    const sorted = nodes.toSorted(
      (a, b) => NATURAL_ORDER.compare(a.site, b.site) || NATURAL_ORDER.compare(a.name, b.name),
    );
    const sites = [...groupBy(sorted, (node) => node.site)];
    for (const [site, members] of sites) {
      const known = members.map((node) => node.coordinate).filter((coordinate) => coordinate != null);
      if (known.length) this.#coordinates.set(site, meanOf(known));
    }
    const distances = distancesOf(sites.map(([site]) => this.#coordinates.get(site) ?? null));
    const signature = JSON.stringify([room, sorted.map(({ name, site }) => [name, site])]);
    if (this.#last?.signature === signature && drift(this.#last.distances, distances) < TOLERATED_DRIFT)
      return this.#last.layout;

    const radius = nodes.length <= 12 ? 21 : 12;
    const shapes = sites.map(([site, members]) =>
      shapeOf(
        site,
        members.map(({ name }) => name),
        radius,
      ),
    );
    const projected = project(
      distances,
      sites.map(([site]) => this.#points.get(site)),
    );
    const points = turned(projected, room, this.#points.size ? WORTH_TURNING : 1);
    this.#points = new Map(sites.map(([site], index) => [site, points[index]]));
    this.#last = { signature, distances, layout: { ...arranged(shapes, points, room), radius } };
    return this.#last.layout;
  }
}

/** @param {Coordinate[]} coordinates */
function meanOf(coordinates) {
  const mean = (/** @type {(each: Coordinate) => number} */ part) => sum(coordinates, part) / coordinates.length;
  return {
    point_ms: coordinates[0].point_ms.map((_, axis) => mean((each) => each.point_ms[axis])),
    height_ms: mean((each) => each.height_ms),
  };
}

/**
 * @param {string} name
 * @param {string[]} nodes
 * @param {number} radius
 * @returns {Shape}
 */
function shapeOf(name, nodes, radius) {
  const textWidth = (/** @type {string} */ text) =>
    Math.min(text.length, MAX_LABEL) * CHARACTER_PX * (radius > 12 ? 1.15 : 1);
  const cell = { width: Math.max(2 * radius, ...nodes.map(textWidth)) + 10, height: 2 * radius + 26 };
  const hasTitle = nodes.length > 1 || nodes[0] !== name;
  const [padding, top] = hasTitle ? [6, TITLE_PX] : [0, 0];
  const columns = Math.min(nodes.length, Math.ceil(Math.sqrt((nodes.length * 1.6 * cell.height) / cell.width)));
  const rows = Math.ceil(nodes.length / columns);
  const height = rows * cell.height + top + 2 * padding;
  const members = nodes.map((node, index) => ({
    name: node,
    x: ((index % columns) - (columns - 1) / 2) * cell.width,
    y: Math.floor(index / columns) * cell.height + radius + 5 + top + padding - height / 2,
  }));
  const width = Math.max(columns * cell.width, hasTitle ? textWidth(name) * 1.2 + 12 : 0) + 2 * padding;
  return { name, hasTitle, members, width, height };
}

/** @param {Point[]} points */
function boundsOf(points) {
  const [xs, ys] = [points.map(({ x }) => x), points.map(({ y }) => y)];
  const [left, top] = [Math.min(...xs), Math.min(...ys)];
  return { left, top, width: Math.max(...xs) - left, height: Math.max(...ys) - top };
}

/**
 * Turns the points to where they fill the room best.
 * @param {Point[]} points
 * @param {Size} room
 * @param {number} leastGain
 */
function turned(points, room, leastGain) {
  const scaleOf = (/** @type {Point[]} */ each) => {
    const { width, height } = boundsOf(each);
    return Math.min(room.width / width, room.height / height);
  };
  let best = points;
  for (let degrees = -90; degrees < 90; degrees += 10) {
    const [sin, cos] = [Math.sin((degrees * Math.PI) / 180), Math.cos((degrees * Math.PI) / 180)];
    const candidate = points.map(({ x, y }) => ({ x: x * cos - y * sin, y: x * sin + y * cos }));
    if (scaleOf(candidate) > Math.max(scaleOf(best), scaleOf(points) * leastGain)) best = candidate;
  }
  return best;
}

/**
 * Scales the points to the room, and pushes the boxes apart. If they do not fit, the world grows beyond the room.
 * @param {Shape[]} shapes
 * @param {Point[]} points
 * @param {Size} room
 */
function arranged(shapes, points, room) {
  const [gap, inset] = shapes.length <= 8 ? [56, 4 * MARGIN_PX] : [6, 2 * MARGIN_PX];
  const bounds = boundsOf(points);
  const needed = sum(shapes, ({ width, height }) => (width + gap) * (height + gap)) * 1.8;
  const largest = {
    width: Math.max(...shapes.map(({ width }) => width)),
    height: Math.max(...shapes.map(({ height }) => height)),
  };
  const least = Math.max(
    1,
    Math.sqrt(needed / room.width / room.height),
    (largest.width + 5 * MARGIN_PX) / room.width,
    (largest.height + 5 * MARGIN_PX) / room.height,
  );

  for (let growth = least; ; growth *= 1.15) {
    const world = { width: room.width * growth, height: room.height * growth };
    const [scaleX, scaleY] = [
      (world.width - largest.width - 4 * MARGIN_PX) / (bounds.width || 1),
      (world.height - largest.height - inset) / (bounds.height || 1),
    ];
    // A wide window may stretch the map somewhat, which leaves more room for names.
    const [x, y] = [Math.min(scaleX, scaleY * 1.6), Math.min(scaleY, scaleX * 1.6)];
    const sites = shapes.map((shape, index) => ({
      ...shape,
      x: world.width / 2 + (points[index].x - bounds.left - bounds.width / 2) * x,
      y: world.height / 2 + (points[index].y - bounds.top - bounds.height / 2) * y,
    }));
    spread(sites, world, gap);
    if (separate(sites, world, gap)) return { sites, world };
  }
}

/**
 * Has overlapping boxes push each other away a little at a time, so that a crowd swells and its neighbours stay neighbours.
 * @param {Box[]} boxes
 * @param {Size} world
 * @param {number} gap
 */
function spread(boxes, world, gap) {
  const within = (/** @type {number} */ at, /** @type {number} */ extent, /** @type {number} */ limit) =>
    Math.max((extent + MARGIN_PX) / 2 + 1, Math.min(at, limit - (extent + MARGIN_PX) / 2 - 1));
  for (let rounds = Math.min(400, SPREAD_WORK / boxes.length ** 2); rounds >= 1; rounds--) {
    for (const a of boxes) {
      for (const b of boxes) {
        if (a === b || !overlap(a, b, gap + 1)) continue;
        const [dx, dy] = [(a.x - b.x) / (a.width + b.width), (a.y - b.y) / (a.height + b.height)];
        const push = 2 / (Math.hypot(dx, dy) || 1);
        a.x = within(a.x + dx * push, a.width, world.width);
        a.y = within(a.y + dy * push, a.height, world.height);
      }
    }
  }
}

/**
 * Places the boxes one by one, the largest first, each at the free spot nearest to its own.
 * @param {Box[]} boxes
 * @param {Size} world
 * @param {number} gap
 * @returns {boolean} whether all found one
 */
function separate(boxes, world, gap) {
  const placed = /** @type {Box[]} */ ([]);
  const isFree = (/** @type {Box} */ box) =>
    Math.abs(box.x - world.width / 2) <= (world.width - box.width - MARGIN_PX) / 2 &&
    Math.abs(box.y - world.height / 2) <= (world.height - box.height - MARGIN_PX) / 2 &&
    !placed.some((other) => overlap(box, other, gap));
  return boxes
    .toSorted((a, b) => b.width * b.height - a.width * a.height)
    .every((box) => {
      const { x, y } = box;
      // A sunflower's spiral, whose steps grow with the world so that their number is bounded.
      const step = Math.hypot(world.width, world.height) / 120;
      for (let turn = 1; !isFree(box); turn++) {
        if (turn > 120 ** 2) return false;
        box.x = x + step * Math.sqrt(turn) * Math.cos(turn * GOLDEN_ANGLE);
        box.y = y + step * Math.sqrt(turn) * Math.sin(turn * GOLDEN_ANGLE);
      }
      return placed.push(box);
    });
}

/**
 * @param {Box} a
 * @param {Box} b
 * @param {number} gap
 */
export function overlap(a, b, gap) {
  return Math.abs(a.x - b.x) < (a.width + b.width) / 2 + gap && Math.abs(a.y - b.y) < (a.height + b.height) / 2 + gap;
}
