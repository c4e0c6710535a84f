import { useLayoutEffect, useMemo, useRef } from "../../vendor/preact.js";
import { html } from "../html.js";
import { startsWith } from "./toml/edits.js";
import { describe } from "./words.js";

/** As in editor.css. */
const LINE_PX = 19;
const PADDING_PX = 8;
/** A longer text is shown without colours. */
const MAX_COLOURED_BYTES = 64_000;
const PARTS = /(^\s*\[[^\],]*\]+)|(#.*)|("(?:[^"\\]|\\.)*"|'[^']*')|([\w-]+(?=\s*=))|(\b(?:true|false|\d[\w.]*))/g;
const CLASSES = ["heading", "comment", "text", "key", "number"];

/**
 * The TOML, as a text area over a coloured copy of its lines.
 * @param {{editor: import("./editor.js").Editor, onInput: (text: string) => void}} props
 */
export function TextPane({ editor, onInput }) {
  const { text, document, selected, fault } = editor;
  const area = useRef(/** @type {HTMLTextAreaElement | null} */ (null));
  const lines = useMemo(
    () => text.split("\n").map((it) => (text.length > MAX_COLOURED_BYTES ? it : coloured(it))),
    [text],
  );
  const lineAt = (/** @type {number} */ offset) => text.slice(0, offset).split("\n").length;
  const own = fault || !selected ? [] : document.sections.filter(({ path }) => startsWith(path, selected.path));
  const ranges = own.map((section) => [lineAt(section.start), lineAt((section.entries.at(-1) ?? section).end - 1)]);
  // The lines of an earlier text may have moved.
  const mistakes = fault || editor.isChecked ? editor.mistakes : [];

  useLayoutEffect(() => {
    const element = area.current;
    if (!element || element.value === text) return;
    // Setting the value would put the caret at the end.
    const changedAt = [...element.value].findIndex((sign, index) => sign !== text[index]);
    element.value = text;
    if (changedAt >= 0) element.setSelectionRange(changedAt, changedAt);
  }, [text]);
  useLayoutEffect(() => {
    if (!ranges.length || area.current?.matches(":focus")) return;
    area.current?.closest(".toml-scroll")?.scrollTo({ top: (ranges[0][0] - 2) * LINE_PX + PADDING_PX });
  }, [selected?.name]);

  const followCaret = () => {
    const caret = area.current?.selectionStart ?? 0;
    const path = fault ? undefined : document.sections.findLast(({ start }) => start <= caret)?.path;
    if (path && path[1] !== selected?.name) editor.select(path[1]);
  };
  const row = (/** @type {import("../html.js").Children} */ content, /** @type {number} */ index) => {
    const mistake = mistakes.find(({ line }) => line === index + 1);
    const isOwn = ranges.some(([first, last]) => index + 1 >= first && index + 1 <= last);
    return html`<div class=${mistake ? "wrong" : isOwn ? "own" : undefined} data-line=${index + 1} data-problem=${mistake && describe(mistake).replaceAll("`", "")}><span>${content}</span></div>`;
  };
  return html`<div class="toml-scroll">
    <div class="toml-sheet">
      <div class="toml-lines" aria-hidden="true">${lines.map(row)}</div>
      <textarea
        ref=${area}
        aria-label="The plan as TOML"
        aria-invalid=${Boolean(fault)}
        wrap="off"
        spellcheck=${false}
        autocapitalize="off"
        onInput=${() => onInput(area.current?.value ?? "")}
        onClick=${followCaret}
        onKeyUp=${(/** @type {KeyboardEvent} */ event) => event.key.startsWith("Arrow") && followCaret()}
      />
    </div>
  </div>`;
}

/** @param {number} line it gets the caret */
export function showLine(line) {
  const area = /** @type {HTMLTextAreaElement | null} */ (document.querySelector(".toml-sheet textarea"));
  const offset = area?.value.split("\n").slice(0, line).join("\n").length ?? 0;
  area?.setSelectionRange(offset, offset);
  area?.focus({ preventScroll: true });
  area?.closest(".toml-scroll")?.scrollTo({ top: (line - 3) * LINE_PX + PADDING_PX });
}

/** @param {string} line */
function coloured(line) {
  return line.split(PARTS).map((part, index) => {
    const kind = CLASSES[(index % (CLASSES.length + 1)) - 1];
    return part && kind ? html`<span class="toml-${kind}">${part}</span>` : part;
  });
}
