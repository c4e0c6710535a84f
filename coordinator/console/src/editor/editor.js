// What the parts of the editor show, and what they can do to the draft.
import { useMemo, useState } from "../../vendor/preact.js";
import { can } from "../roles.js";
import { useStore } from "../store.js";
import { toast } from "../widgets/toast.js";
import { mistakesIn, useCheck } from "./checking.js";
import { arrange, freeSpot } from "./layout.js";
import { addStage, connect, disconnect, freeName, removeStage, renameStage, stagesOf } from "./stages.js";
import { faultIn, readDocument } from "./toml/document.js";

/**
 * @typedef {import("./draft.js").Point} Point
 * @typedef {import("./stages.js").Stage} Stage
 * @typedef {(change: (text: string) => string, place?: string) => void} Edit `place` is where it was typed
 * @typedef {ReturnType<typeof useEditor>} Editor
 */

/** @param {import("./draft.js").Draft} draft */
export function useEditor(draft) {
  const { text, sound, positions: placed } = useStore(draft);
  const document = useMemo(() => readDocument(sound), [sound]);
  const stages = useMemo(() => stagesOf(document.root), [document]);
  const fault = useMemo(() => (text === sound ? undefined : faultIn(text)), [text, sound]);
  const wiring = JSON.stringify(stages.map(({ name, inputs }) => [name, inputs]));
  const positions = useMemo(() => arrange(stages, placed), [wiring, placed]);
  const answer = useCheck(stages.length && can("operator") ? text : null);
  const check = stages.length ? answer.check : undefined;
  const isChecked = answer.text === text;
  /** @type {import("./types.js").Mistake[]} The coordinator has the better words for broken TOML. */
  const mistakes = fault && !(isChecked && check?.problem) ? [fault] : mistakesIn(check);
  // Each request to focus the form has a number of its own.
  const [choice, choose] = useState({ name: /** @type {string | undefined} */ (undefined), focus: 0 });
  const selected = stages.find(({ name }) => name === choice.name);

  /** @type {(name: string | undefined, options?: {focus?: boolean}) => void} */
  const select = (name, { focus = false } = {}) => choose((before) => ({ name, focus: before.focus + Number(focus) }));
  /** @type {(change: (text: string) => string, place?: string, positions?: Map<string, Point>) => void} */
  const edit = (change, place, positions = draft.value.positions) => {
    if (draft.value.text !== draft.value.sound) return;
    const changed = change(draft.value.text);
    if (faultIn(changed)) toast("That cannot be written into this TOML as it is laid out. Edit the text.", "bad");
    else draft.change({ text: changed, positions }, place);
  };

  return {
    text,
    document,
    stages,
    fault,
    positions,
    isLaidOut: !stages.some(({ name }) => placed.has(name)),
    check,
    isChecked,
    mistakes,
    selected,
    focusRequest: choice.focus,
    select,
    edit: /** @type {Edit} */ (edit),
    /**
     * @param {import("./palette.js").Offer} offer
     * @param {Point} [corner] without one, it goes after the selected stage and is connected to it
     */
    add({ name: wanted, role, text: saved }, corner) {
      const name = freeName(
        wanted,
        stages.map((stage) => stage.name),
      );
      const settings = saved !== undefined && !faultIn(saved) ? readDocument(saved).root : new Map([["type", wanted]]);
      const input = corner || role === "source" || selected?.role === "sink" ? undefined : selected?.name;
      const next = corner || placed.size ? new Map(positions).set(name, corner ?? freeSpot(positions, input)) : placed;
      edit((text) => addStage(text, role, name, settings, input), undefined, next);
      select(name, { focus: !corner });
    },
    /** @type {(stage: Stage, name: string) => void} */
    rename(stage, name) {
      const next = new Map([...placed].map(([other, corner]) => [other === stage.name ? name : other, corner]));
      edit((text) => renameStage(text, stage, name), undefined, next);
      choose((before) => (before.name === stage.name ? { ...before, name } : before));
    },
    /** @type {(stage: Stage) => void} */
    remove: (stage) => edit((text) => removeStage(text, stage)),
    /** @type {(output: string, receiver: Stage) => void} */
    connect: (output, receiver) => edit((text) => connect(text, output, receiver)),
    /** @type {(output: string, receiver: Stage) => void} */
    disconnect: (output, receiver) => edit((text) => disconnect(text, output, receiver)),
    /** @type {(name: string, corner: Point, place?: string) => void} */
    move: (name, corner, place) => draft.change({ positions: new Map(positions).set(name, corner) }, place),
    tidy: () => draft.change({ positions: new Map() }),
  };
}
