import { select, zoom, zoomIdentity, zoomTransform } from "../../vendor/d3.js";
import { useLayoutEffect, useMemo, useState } from "../../vendor/preact.js";
import { useSize } from "../widgets/size.js";
import { HEIGHT, WIDTH } from "./layout.js";

/** @typedef {import("./draft.js").Point} Point */

const MARGIN_PX = 32;
const LEAST_SCALE = 0.1;

/** Panning and zooming of the element that gets `frame` as its ref. */
export function useViewport() {
  const [frame, size] = useSize();
  const [view, setView] = useState(zoomIdentity);
  const behaviour = useMemo(
    () =>
      /** @type {typeof zoom<HTMLElement, unknown>} */ (zoom)()
        .scaleExtent([LEAST_SCALE, 2])
        .filter((event) => event.type === "wheel" || (!event.button && !event.target.closest("button, .port, .wire")))
        .on("zoom", (event) => setView(event.transform)),
    [],
  );
  const element = () => /** @type {HTMLElement} */ (frame.current);
  useLayoutEffect(() => void select(element()).call(behaviour).on("dblclick.zoom", null), []);
  /** @param {Point[]} corners of the stages that are to be in view */
  const fit = (corners) => {
    if (!corners.length) return;
    const [xs, ys] = [corners.map(({ x }) => x), corners.map(({ y }) => y)];
    const [left, top] = [Math.min(...xs), Math.min(...ys)];
    const [width, height] = [Math.max(...xs) + WIDTH - left, Math.max(...ys) + HEIGHT - top];
    const { clientWidth, clientHeight } = element();
    const room = Math.min((clientWidth - 2 * MARGIN_PX) / width, (clientHeight - 2 * MARGIN_PX) / height);
    const scale = Math.max(LEAST_SCALE, Math.min(1, room));
    const centred = zoomIdentity.translate(clientWidth / 2, clientHeight / 2).scale(scale);
    behaviour.transform(select(element()), centred.translate(-left - width / 2, -top - height / 2));
  };

  return {
    frame,
    view,
    size,
    fit,
    /** @param {number} factor */
    zoomBy: (factor) => behaviour.scaleBy(select(element()), factor),
    /** @param {Point} corner of a stage */
    shows: ({ x, y }) => {
      const now = zoomTransform(element());
      const [[left, top], [right, bottom]] = [now.apply([x, y]), now.apply([x + WIDTH, y + HEIGHT])];
      return left >= 0 && top >= 0 && right <= element().clientWidth && bottom <= element().clientHeight;
    },
    /** @param {Point} at in the window */
    locate: (at) => {
      const { left, top, right, bottom } = element().getBoundingClientRect();
      const [x, y] = zoomTransform(element()).invert([at.x - left, at.y - top]);
      return { x, y, isInside: at.x >= left && at.x <= right && at.y >= top && at.y <= bottom };
    },
  };
}

/** @typedef {ReturnType<typeof useViewport>} Viewport */
