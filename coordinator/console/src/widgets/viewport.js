import { select, zoom, zoomIdentity } from "../../vendor/d3.js";
import { useLayoutEffect, useMemo, useRef } from "../../vendor/preact.js";
import { html } from "../html.js";
import { Button } from "./button.js";

/** @typedef {{width: number, height: number}} Size */

const STEP = 1.3;
const PAN_PX = 60;

/**
 * A drawing that can be panned and zoomed, by pointer or keys. Until it is, the whole of it is shown.
 * @param {{label: string, size: Size, world: Size, children: import("../html.js").Children}} props
 */
export function Viewport({ label, size, world, children }) {
  const svg = useRef(/** @type {SVGSVGElement | null} */ (null));
  const layer = useRef(/** @type {SVGGElement | null} */ (null));
  const isAdjusted = useRef(false);
  const behaviour = useMemo(() => /** @type {import("d3-zoom").ZoomBehavior<SVGSVGElement, unknown>} */ (zoom()), []);
  const canvas = () => select(/** @type {SVGSVGElement} */ (svg.current));

  const fit = () => {
    const scale = Math.min(1, size.width / world.width, size.height / world.height);
    const whole = zoomIdentity
      .translate((size.width - world.width * scale) / 2, (size.height - world.height * scale) / 2)
      .scale(scale);
    behaviour.scaleExtent([scale / 2, 3]).transform(canvas(), whole);
    isAdjusted.current = false;
  };
  useLayoutEffect(() => {
    // The wheel alone scrolls the page. A pinch comes as a wheel with Ctrl.
    behaviour.filter((event) => (event.type === "wheel" ? event.ctrlKey || event.metaKey : !event.button));
    behaviour
      .clickDistance(4)
      .wheelDelta((event) => -Math.sign(event.deltaY) * Math.min(0.3, Math.abs(event.deltaY) / 50));
    behaviour.on("zoom", ({ transform }) => {
      layer.current?.setAttribute("transform", transform.toString());
      isAdjusted.current = true;
    });
    canvas().call(behaviour);
  }, []);
  useLayoutEffect(() => {
    if (!isAdjusted.current) fit();
  }, [size.width, size.height, world.width, world.height]);

  const scaleBy = (/** @type {number} */ factor) => () => behaviour.scaleBy(canvas(), factor);
  const panBy = (/** @type {number} */ x, /** @type {number} */ y) => () =>
    behaviour.translateBy(canvas(), x * PAN_PX, y * PAN_PX);
  const keys = new Map([
    ["+", scaleBy(STEP)],
    ["=", scaleBy(STEP)],
    ["-", scaleBy(1 / STEP)],
    ["0", fit],
    ["ArrowLeft", panBy(1, 0)],
    ["ArrowRight", panBy(-1, 0)],
    ["ArrowUp", panBy(0, 1)],
    ["ArrowDown", panBy(0, -1)],
  ]);
  const onKeyDown = (/** @type {KeyboardEvent} */ event) => {
    const act = keys.get(event.key);
    if (!act || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    act();
  };
  const reveal = (/** @type {FocusEvent} */ { target }) => {
    if (!(target instanceof SVGAElement) || !svg.current || !target.matches(":focus-visible")) return;
    const [item, frame] = [target.getBoundingClientRect(), svg.current.getBoundingClientRect()];
    if (item.left >= frame.left && item.right <= frame.right && item.top >= frame.top && item.bottom <= frame.bottom)
      return;
    const centre = new DOMPoint(item.x + item.width / 2, item.y + item.height / 2).matrixTransform(
      layer.current?.getScreenCTM()?.inverse(),
    );
    behaviour.translateTo(canvas(), centre.x, centre.y);
  };

  return html`<svg ref=${svg} class="viewport" role="group" aria-label=${label} aria-description="Arrow keys pan, + and - zoom, 0 shows all" tabindex="0" onKeyDown=${onKeyDown} onfocusin=${reveal}>
      <g ref=${layer}>${children}</g>
    </svg>
    <div class="viewport-buttons">
      <${Button} small icon="plus" label="Zoom in" onClick=${scaleBy(STEP)} />
      <${Button} small icon="minus" label="Zoom out" onClick=${scaleBy(1 / STEP)} />
      <${Button} small icon="maximize" label="Show all" onClick=${fit} />
    </div>`;
}

/**
 * SVG does not shorten text by itself.
 * @param {string} text
 * @param {number} length
 */
export function clipped(text, length) {
  return text.length > length
    ? `${text.slice(0, Math.ceil(length / 2) - 1)}…${text.slice(-Math.floor(length / 2))}`
    : text;
}
