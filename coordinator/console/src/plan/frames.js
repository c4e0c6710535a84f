import { useEffect, useRef, useState } from "../../vendor/preact.js";
import { path } from "../api.js";
import { html } from "../html.js";
import { useResource } from "../polling.js";
import { Button } from "../widgets/button.js";
import { Card, Refusal } from "../widgets/page.js";

/** @typedef {import("../types.js").Stage} Stage */

const FRAME_MS = 200;
/** Each waits on one of the browser's six connections. */
const MAX_SHOWN = 3;

/** @param {Stage} stage */
export function imageFields({ fields }) {
  return fields.filter(({ type }) => type === "image").map(({ name }) => name);
}

/** @param {import("../pages/plan.js").View} props */
export function Frames({ plan, stages, stage }) {
  const [isFrozen, setFrozen] = useState(false);
  const all = stages.flatMap((each) => imageFields(each).map((field) => ({ stage: each, field })));
  // Each image where it has come furthest, since that is where it has its boxes. Few frames may pass a filter.
  const steady = all.filter((each) => each.stage.type !== "filter");
  const furthest = steady.filter(
    (each) =>
      !steady.some(
        (other) => other.field === each.field && other.stage.inputs.some((input) => input.stage === each.stage.name),
      ),
  );
  const shown = (stage ? all.filter((each) => each.stage === stage) : furthest.toReversed()).slice(0, MAX_SHOWN);
  if (plan.ended_at || shown.length === 0) {
    return html`<${Card}><p class="empty">${plan.ended_at ? "The plan has ended, so no frames pass." : `The records of ${stage?.name} have no image. Choose another stage in the graph.`}</p><//>`;
  }
  return html`<div class="row toolbar">
      <span class="muted">The latest frames, with what the stage found in them. Choose another stage in the graph.</span>
      <${Button} icon=${isFrozen ? "play" : "pause"} onClick=${() => setFrozen(!isFrozen)}>${isFrozen ? "Follow" : "Freeze"}<//>
    </div>
    <div class="halves">${shown.map((each) => html`<${Frame} key="${each.stage.name} ${each.field}" plan=${plan.name} ...${each} isFrozen=${isFrozen} />`)}</div>`;
}

/** @param {{plan: string, stage: Stage, field: string, isFrozen: boolean}} props */
function Frame({ plan, stage, field, isFrozen }) {
  const side = stage.role === "sink" ? "in" : "out";
  const { data, error } = useResource(
    isFrozen ? null : path`/v1/plans/${plan}/stages/${stage.name}/frame?field=${field}&side=${side}`,
    FRAME_MS,
  );
  const canvas = useRef(/** @type {HTMLCanvasElement | null} */ (null));
  const [hasFrame, setHasFrame] = useState(false);
  useEffect(() => {
    if (!(data instanceof Blob)) return;
    createImageBitmap(data).then((bitmap) => {
      if (canvas.current)
        Object.assign(canvas.current, { width: bitmap.width, height: bitmap.height })
          .getContext("2d")
          ?.drawImage(bitmap, 0, 0);
      bitmap.close();
      setHasFrame(true);
    });
  }, [data]);
  const title = `${field} ${side === "in" ? "before" : "after"} ${stage.name}`;
  return html`<${Card} title=${title} actions=${hasFrame && data === null && html`<span class="muted">No new frame is coming.</span>`}>
    <${Refusal} error=${error} />
    <canvas ref=${canvas} class="camera" role="img" aria-label=${title} hidden=${!hasFrame} />
    ${!hasFrame && !error && html`<p class="empty">Waiting for a frame…</p>`}
  <//>`;
}
