/** @typedef {import("./draft.js").Point} Point */

/** A press that moves less is a click. */
const THRESHOLD_PX = 4;

/**
 * Follows a press of a mouse, pen or finger. Escape gives the drag up.
 * @param {PointerEvent} press
 * @param {object} handlers they get the pointer's place in the window
 * @param {(at: Point) => void} handlers.move
 * @param {(at: Point | undefined) => void} handlers.drop with nothing, if it was given up
 */
export function drag(press, { move, drop }) {
  if (press.button !== 0) return;
  const listening = new AbortController();
  const options = { signal: listening.signal, capture: true };
  const pointOf = (/** @type {PointerEvent} */ event) => ({ x: event.clientX, y: event.clientY });
  let hasMoved = false;
  const end = (/** @type {Point | undefined} */ at) => {
    listening.abort();
    if (!hasMoved) return;
    // The release would count as a click too.
    addEventListener("click", (click) => click.stopPropagation(), { capture: true, signal: AbortSignal.timeout(0) });
    drop(at);
  };
  const follow = (/** @type {PointerEvent} */ event) => {
    hasMoved ||= Math.hypot(event.clientX - press.clientX, event.clientY - press.clientY) >= THRESHOLD_PX;
    if (hasMoved) move(pointOf(event));
  };
  addEventListener("pointermove", follow, options);
  addEventListener("pointerup", (event) => end(pointOf(event)), options);
  addEventListener("pointercancel", () => end(undefined), options);
  addEventListener("keydown", (event) => event.key === "Escape" && end(undefined), options);
}
