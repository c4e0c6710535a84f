import { useLayoutEffect, useRef, useState } from "../../vendor/preact.js";
import { percent, plural } from "../format.js";
import { html } from "../html.js";
import { link } from "../router.js";
import { cpuShare } from "../totals.js";
import { toneOfShare } from "../widgets/figures.js";
import { useSize } from "../widgets/size.js";
import { clipped, Viewport } from "../widgets/viewport.js";
import { Cartographer, MAX_LABEL } from "./layout.js";
import { Links } from "./links.js";
import { Moves } from "./moves.js";

/**
 * @typedef {import("../types.js").Node} Node
 * @typedef {import("./layout.js").Layout} Layout
 */

const GLIDE_MS = 700;

/** It outlasts the page, so that the map is as it was left. */
const cartographer = new Cartographer();

/** @param {{nodes: Node[] | undefined, moves: import("./moves.js").Move[]}} props */
export function ClusterMap({ nodes, moves }) {
  const [frame, size] = useSize();
  return html`<div ref=${frame} class="drawing map">
      ${
        nodes?.length && size.width > 100 && size.height > 100
          ? html`<${Drawing} nodes=${nodes} moves=${moves} size=${size} />`
          : html`<p class="empty">${nodes ? "No node has joined yet. Start one with garua node and a join token." : "Loading…"}</p>`
      }
    </div>
    <ul class="legend drawing-legend">
      <li>Distance: round trip</li><li>Ring: processors in use</li><li>Number: instances</li><li>Line: traffic</li>
    </ul>`;
}

/** @param {{nodes: Node[], moves: import("./moves.js").Move[], size: import("./layout.js").Size}} props */
function Drawing({ nodes, moves, size }) {
  const layout = cartographer.layOut(nodes, size);
  const { world, radius } = layout;
  const sites = useGlide(layout);
  const [pointed, point] = useState(/** @type {string | null} */ (null));
  const places = new Map(
    sites.flatMap((site) => site.members.map(({ name, x, y }) => [name, { x: site.x + x, y: site.y + y }])),
  );
  // A lone node has no box, so its links end at the node itself.
  const ends = new Map(
    sites.map((site) => [
      site.name,
      site.hasTitle ? site : { ...site, ...places.get(site.name), height: site.height + 16 },
    ]),
  );
  const byName = new Map(nodes.map((node) => [node.name, node]));

  return html`<${Viewport} label="Map of the cluster" size=${size} world=${world}>
    <g><${Links} nodes=${nodes} sites=${ends} only=${pointed} /></g>
    ${sites.map(
      ({
        name,
        x,
        y,
        width,
        height,
        hasTitle,
        members,
      }) => html`<g key=${name} class="map-site ${radius > 12 ? "roomy" : ""}" transform="translate(${x} ${y})">
        ${hasTitle && html`<rect x=${-width / 2} y=${-height / 2} width=${width} height=${height} rx="12" /><text class="site-name" y=${17 - height / 2}>${clipped(name, MAX_LABEL)}</text>`}
        ${members.map((member) => html`<${Mark} key=${member.name} node=${byName.get(member.name)} at=${member} radius=${radius} onPoint=${point} />`)}
      </g>`,
    )}
    <g><${Moves} moves=${moves} places=${places} radius=${radius} /></g>
  <//>`;
}

/** @param {{node: Node, at: import("./layout.js").Point, radius: number, onPoint: (name: string | null) => void}} props */
function Mark({ node, at, radius, onPoint }) {
  const { name, status, instances } = node;
  const share = cpuShare(node);
  const words = [
    `${name}: ${status}`,
    plural(instances, "instance"),
    share !== null && `processors ${percent(share)} used`,
  ]
    .filter(Boolean)
    .join(", ");
  const [enter, leave] = [() => onPoint(name), () => onPoint(null)];
  const sign = { up: instances, draining: instances, suspect: "?", down: "×" }[status];
  return html`<a href=${link("nodes", name)} class="map-node ${status} ${instances ? "" : "spare"}" aria-label=${words} onPointerEnter=${enter} onPointerLeave=${leave} onFocus=${enter} onBlur=${leave}>
    <title>${words}</title>
    <g transform="translate(${at.x} ${at.y})">
      <circle class="halo" r=${radius + 4} />
      <circle class="body" r=${radius - 2} />
      ${share !== null && status === "up" && html`<circle class="load ${toneOfShare(share)}" r=${radius - 2} pathLength="1" stroke-dasharray="${share} 1" transform="rotate(-90)" />`}
      <text class="sign" dy="0.36em">${sign}</text>
      <text class="node-name" y=${radius + 14}>${clipped(name, MAX_LABEL)}</text>
    </g>
  </a>`;
}

/**
 * The layout's sites, on their way from where they were.
 * @param {Layout} layout
 */
function useGlide(layout) {
  const drawn = useRef(layout.sites);
  const journey = useRef({ layout, from: layout.sites, startMs: -Infinity });
  const [, redraw] = useState(0);
  if (journey.current.layout !== layout) {
    const isCalm = matchMedia("(prefers-reduced-motion: reduce)").matches;
    journey.current = { layout, from: drawn.current, startMs: isCalm ? -Infinity : performance.now() };
  }
  const share = Math.min(1, (performance.now() - journey.current.startMs) / GLIDE_MS);
  useLayoutEffect(() => {
    const frame = share < 1 ? requestAnimationFrame(redraw) : 0;
    return () => cancelAnimationFrame(frame);
  });
  const left = (1 - share) ** 3;
  const before = new Map(journey.current.from.map((site) => [site.name, site]));
  drawn.current = layout.sites.map((site) => {
    const { x, y } = before.get(site.name) ?? site;
    return { ...site, x: site.x + (x - site.x) * left, y: site.y + (y - site.y) * left };
  });
  return drawn.current;
}
