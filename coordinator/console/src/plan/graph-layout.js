import * as dagre from "../../vendor/dagre.js";

/** @typedef {{x: number, y: number}} Point */

/** Of a stage's box. */
export const [WIDTH, HEIGHT] = [164, 112];
const GAP = 56;
const COLUMN = WIDTH + GAP;
const MARGIN = 16;
/** A graph that would have to shrink further is folded into rows, unless it is tall. */
const LEAST_SCALE = 0.8;

/**
 * Lays the stages out from left to right.
 * @param {import("../types.js").Stage[]} stages
 * @param {number} room the width that there is
 */
export function layOut(stages, room) {
  const graph = new dagre.graphlib.Graph({ multigraph: true });
  // The graph keeps its nodes in a plain object, where a name such as `constructor` is taken.
  const id = (/** @type {string} */ name) => `stage ${name}`;
  graph.setGraph({ rankdir: "LR", nodesep: 18, ranksep: GAP, marginx: MARGIN, marginy: MARGIN });
  for (const { name } of stages) graph.setNode(id(name), { width: WIDTH, height: HEIGHT });
  const joints = stages.flatMap(({ name, inputs }) =>
    inputs.map(({ stage, port }) => ({ from: stage, to: name, port })),
  );
  for (const { from, to, port } of joints) graph.setEdge(id(from), id(to), {}, port);
  dagre.layout(graph);

  const { width = 1, height = 1 } = graph.graph();
  const columns = Math.round((width - 2 * MARGIN + GAP) / COLUMN);
  const rows = room > 0 && height < 3 * HEIGHT ? Math.min(3, Math.ceil((width * LEAST_SCALE) / room)) : 1;
  const perRow = Math.ceil(columns / rows);
  const indent = perRow < columns ? GAP / 2 : 0;
  const fold = (/** @type {Point} */ { x, y }) => {
    const row = Math.floor(x / COLUMN / perRow);
    return { x: x - row * perRow * COLUMN + indent, y: y + row * height, row };
  };

  const edges = joints.map((joint) => {
    const [from, to] = [joint.from, joint.to].map((name) => fold(graph.node(id(name))));
    const start = { x: from.x + WIDTH / 2, y: from.y + (joint.port === "main" ? 0 : 28) };
    const end = { x: to.x - WIDTH / 2 - 6, y: to.y };
    if (from.row !== to.row) return { ...joint, end, ...wayRound(start, end, to.row * height) };
    /** @type {Point[]} Every other one is in a column that the edge passes through. */
    const bends = graph.edge(id(joint.from), id(joint.to), joint.port).points.slice(2, -2);
    const passes = bends
      .filter((_, index) => index % 2 === 0)
      .map(fold)
      .flatMap(({ x, y }) => [
        { x: x - WIDTH / 2, y },
        { x: x + WIDTH / 2, y },
      ]);
    return { ...joint, end, ...wayThrough([start, ...passes, end]) };
  });
  return {
    places: new Map(stages.map(({ name }) => [name, fold(graph.node(id(name)))])),
    edges,
    world: { width: perRow * COLUMN - GAP + 2 * (MARGIN + indent), height: Math.ceil(columns / perRow) * height },
  };
}

/** @param {Point[]} points */
function wayThrough(points) {
  const curves = points.slice(1).map(({ x, y }, index) => {
    const before = points[index];
    return `C${(before.x + x) / 2} ${before.y} ${(before.x + x) / 2} ${y} ${x} ${y}`;
  });
  const [first, second] = points;
  return {
    way: `M${first.x} ${first.y} ${curves.join(" ")}`,
    label: { x: (first.x + second.x) / 2, y: (first.y + second.y) / 2 - 7 },
  };
}

/**
 * From the end of a row to the start of a later one.
 * @param {Point} start
 * @param {Point} end
 * @param {number} gutter where it runs back, between the rows
 */
function wayRound(start, end, gutter) {
  const down = `M${start.x} ${start.y} h12 q12 0 12 12 V${gutter - 12} q0 12 -12 12`;
  return {
    way: `${down} H${end.x - 8} q-12 0 -12 12 V${end.y - 12} q0 12 12 12 h8`,
    label: { x: (start.x + end.x) / 2, y: gutter + 4 },
  };
}
