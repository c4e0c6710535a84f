import { useLayoutEffect, useState } from "../../vendor/preact.js";
import { html } from "../html.js";
import { Button } from "../widgets/button.js";
import { Icon } from "../widgets/icon.js";
import { drag } from "./dragging.js";
import { GRID, HEIGHT, WIDTH } from "./layout.js";
import { outputsFor, REJECTED, senderOf } from "./stages.js";
import { ROLE_ICONS } from "./types.js";
import { route } from "./wires.js";
import { describe } from "./words.js";

/**
 * @typedef {import("./draft.js").Point} Point
 * @typedef {import("./stages.js").Stage} Stage
 */

/** @type {Record<string, Point>} */
const STEPS = {
  ArrowLeft: { x: -1, y: 0 },
  ArrowRight: { x: 1, y: 0 },
  ArrowUp: { x: 0, y: -1 },
  ArrowDown: { x: 0, y: 1 },
};

/** @param {{editor: import("./editor.js").Editor, viewport: import("./viewport.js").Viewport}} props */
export function Canvas({ editor, viewport }) {
  const { stages, selected, mistakes } = editor;
  const [moved, setMoved] = useState(/** @type {[string, Point] | undefined} */ (undefined));
  const [wire, setWire] = useState(
    /** @type {{output: string, end: Point, takers: Stage[]} | undefined} */ (undefined),
  );
  const positions = moved ? new Map([...editor.positions, moved]) : editor.positions;
  const cornerOf = (/** @type {string} */ name) => positions.get(name) ?? { x: 0, y: 0 };
  const fit = () => viewport.fit([...positions.values()]);
  const reveal = () => [...positions.values()].every(viewport.shows) || fit();

  // Until the user places a stage, the view follows the layout. After that it only keeps new stages in sight.
  const shape = editor.isLaidOut ? JSON.stringify([...editor.positions.values()]) : stages.length;
  useLayoutEffect(() => void (editor.isLaidOut ? fit() : reveal()), [shape, viewport.size.width, viewport.size.height]);

  const pressStage = (/** @type {PointerEvent} */ event, /** @type {Stage} */ { name }) => {
    const [from, corner] = [viewport.locate({ x: event.clientX, y: event.clientY }), cornerOf(name)];
    const cornerAt = (/** @type {Point} */ at) => {
      const { x, y } = viewport.locate(at);
      return onGrid({ x: corner.x + x - from.x, y: corner.y + y - from.y });
    };
    drag(event, {
      move: (at) => setMoved([name, cornerAt(at)]),
      drop: (at) => {
        setMoved(undefined);
        if (at) editor.move(name, cornerAt(at));
      },
    });
  };
  const takerAt = (/** @type {Stage[]} */ takers, /** @type {Point} */ at) =>
    takers.findLast(({ name }) => {
      const { x, y } = cornerOf(name);
      return at.x >= x - 16 && at.x <= x + WIDTH && at.y >= y - 4 && at.y <= y + HEIGHT + 4;
    });
  const pressPort = (/** @type {PointerEvent} */ event, /** @type {string} */ output) => {
    const takers = stages.filter((stage) => outputsFor(stages, stage).includes(output));
    drag(event, {
      move: (at) => setWire({ output, takers, end: viewport.locate(at) }),
      drop: (at) => {
        setWire(undefined);
        const taker = at && takerAt(takers, viewport.locate(at));
        if (taker) editor.connect(output, taker);
      },
    });
  };
  const pressKey = (/** @type {KeyboardEvent} */ event, /** @type {Stage} */ stage) => {
    const [step, { x, y }] = [STEPS[event.key], cornerOf(stage.name)];
    if (step) editor.move(stage.name, { x: x + 2 * GRID * step.x, y: y + 2 * GRID * step.y }, `move ${stage.name}`);
    else if (event.key === "Enter") editor.select(stage.name, { focus: true });
    else if (event.key === "Delete" || event.key === "Backspace") {
      editor.remove(stage);
      viewport.frame.current?.focus();
    } else return;
    event.preventDefault();
  };

  const port = (/** @type {string} */ kind, /** @type {string} */ output, /** @type {string} */ title) =>
    html`<span class="port ${kind}" title=${title} onPointerDown=${(/** @type {PointerEvent} */ event) => pressPort(event, output)} />`;
  const target = wire && takerAt(wire.takers, wire.end);
  const card = (/** @type {Stage} */ stage) => {
    const { name, role, type } = stage;
    const [mistake, { x, y }] = [mistakes.find((it) => it.stage === name), cornerOf(name)];
    const isDimmed = wire && !wire.takers.includes(stage) && senderOf(wire.output) !== name;
    const states = [role, mistake && "wrong", stage === target && "target", isDimmed && "dimmed"];
    return html`<div key=${name} class="step ${states.filter(Boolean).join(" ")}" data-stage=${name} style=${{ translate: `${x}px ${y}px` }}>
      <button
        type="button"
        aria-label="${role} ${name}${mistake ? ", has a problem" : ""}"
        aria-pressed=${stage === selected}
        title=${mistake ? describe(mistake) : name}
        onPointerDown=${(/** @type {PointerEvent} */ event) => pressStage(event, stage)}
        onClick=${() => editor.select(name)}
        onFocus=${() => viewport.shows({ x, y }) || fit()}
        onKeyDown=${(/** @type {KeyboardEvent} */ event) => pressKey(event, stage)}
      >
        <${Icon} name=${mistake ? "circle-alert" : ROLE_ICONS[role]} />
        <strong>${name}</strong><small>${type || "no type"}</small>
      </button>
      ${role !== "source" && html`<span class="port in" />`}
      ${role !== "sink" && port("out", name, "Drag to a stage that is to take its records")}
      ${port("rejected", name + REJECTED, "Drag to a stage that is to take the records that it rejects")}
    </div>`;
  };
  const inputOf = (/** @type {Stage} */ { name }) => ({ x: cornerOf(name).x - 5, y: cornerOf(name).y + HEIGHT / 2 });
  const link = (/** @type {string} */ output, /** @type {Stage} */ stage) => {
    const { d, middle } = route(positions, output, inputOf(stage));
    return html`<g key="${output} ${stage.name}" class="wire ${output.endsWith(REJECTED) ? "rejected" : ""}">
      <path d=${d} /><path class="reach" d=${d} />
      <g class="wire-cut" transform="translate(${middle.x} ${middle.y})" onClick=${() => editor.disconnect(output, stage)}>
        <title>Disconnect ${output} from ${stage.name}</title>
        <circle r="9" /><path d="M-3-3 3 3M3-3-3 3" />
      </g>
    </g>`;
  };

  const { x, y, k } = viewport.view;
  return html`<section class="card canvas" aria-label="Canvas">
    <div
      ref=${viewport.frame}
      class="surface"
      tabindex="-1"
      inert=${Boolean(editor.fault)}
      style=${{ backgroundPosition: `${x}px ${y}px`, backgroundSize: `${2 * GRID * Math.max(k, 0.6)}px ${2 * GRID * Math.max(k, 0.6)}px` }}
      onClick=${(/** @type {MouseEvent} */ event) => event.target === event.currentTarget && editor.select(undefined)}
    >
      <div class="world" style=${{ transform: `translate(${x}px, ${y}px) scale(${k})` }}>
        <svg aria-hidden="true">
          ${stages.flatMap((stage) => stage.inputs.filter((it) => positions.has(senderOf(it))).map((it) => link(it, stage)))}
          ${wire && html`<g class="wire loose"><path d=${route(positions, wire.output, target ? inputOf(target) : wire.end).d} /></g>`}
        </svg>
        ${stages.map(card)}
      </div>
      ${
        stages.length === 0 &&
        html`<div class="invitation">
          <${Icon} name="workflow" /><strong>Drag a source here</strong>
          <span>Add operators and a sink, and connect them by dragging from each one's dot.</span>
        </div>`
      }
    </div>
    <div class="canvas-tools">
      <${Button} small icon="minus" label="Zoom out" onClick=${() => viewport.zoomBy(0.8)} />
      <${Button} small icon="plus" label="Zoom in" onClick=${() => viewport.zoomBy(1.25)} />
      <${Button} small icon="maximize" label="Show all" onClick=${fit} />
      <${Button} small disabled=${editor.isLaidOut} onClick=${editor.tidy}>Tidy<//>
    </div>
  </section>`;
}

/** @param {Point} point */
export function onGrid({ x, y }) {
  return { x: Math.round(x / GRID) * GRID, y: Math.round(y / GRID) * GRID };
}
