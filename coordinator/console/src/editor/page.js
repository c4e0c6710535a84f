import { useEffect, useState } from "../../vendor/preact.js";
import { ApiError } from "../api.js";
import { plural } from "../format.js";
import { html } from "../html.js";
import { useList, useResource } from "../polling.js";
import { can } from "../roles.js";
import { go, link, route } from "../router.js";
import { Badge } from "../widgets/badge.js";
import { Button } from "../widgets/button.js";
import { Icon } from "../widgets/icon.js";
import { Notice } from "../widgets/notice.js";
import { Page, Refusal } from "../widgets/page.js";
import { toast } from "../widgets/toast.js";
import { fetchCurrent, review, ReviewDialog } from "./applying.js";
import { Canvas, onGrid } from "./canvas.js";
import { Draft } from "./draft.js";
import { useEditor } from "./editor.js";
import { Inspector } from "./inspector.js";
import { HEIGHT, WIDTH } from "./layout.js";
import { Palette } from "./palette.js";
import { savedText, SaveDialog } from "./saving.js";
import { showLine, TextPane } from "./text-pane.js";
import { writeValue } from "./toml/values.js";
import { useViewport } from "./viewport.js";
import { describe, Sentence } from "./words.js";

/**
 * @typedef {import("./editor.js").Editor} Editor
 * @typedef {import("./applying.js").Current} Current
 */

const SAVED_EVERY_MS = 15_000;

/** @param {{plan?: string}} props without a plan, it edits a new one */
export function EditorPage({ plan }) {
  const catalog = useResource("/v1/stage-types");
  const current = useResource(plan ?? null, undefined, fetchCurrent);
  if (!catalog.data || (plan && current.data === undefined)) {
    const error = catalog.error ?? current.error;
    return html`<${Page} title=${plan ?? "New plan"} subtitle=${!error && "Loading…"}><${Refusal} error=${error} /><//>`;
  }
  return html`<${Workbench} key=${plan} plan=${plan} current=${current.data ?? null} catalog=${catalog.data} />`;
}

/** @param {{plan?: string, current: Current | null, catalog: import("./types.js").StageTypes}} props */
function Workbench({ plan, current, catalog }) {
  const fresh = current?.text ?? `name = ${writeValue(plan ?? "my-plan")}\n`;
  const [draft] = useState(() => new Draft(plan, current, fresh));
  const editor = useEditor(draft);
  const viewport = useViewport();
  const saved = useList("/v1/saved-stages", SAVED_EVERY_MS);
  const [saving, setSaving] = useState(/** @type {import("./stages.js").Stage | undefined} */ (undefined));
  const [reviewed, setReviewed] = useState(/** @type {import("./applying.js").Review | undefined} */ (undefined));
  const named = editor.document.root.get("name");
  const name = typeof named === "string" ? named : plan;
  const isUpdate = draft.base !== null && draft.base.name === name;

  useEffect(() => {
    const press = (/** @type {KeyboardEvent} */ event) => {
      const key = (event.ctrlKey || event.metaKey) && !event.altKey && event.key.toLowerCase();
      if ((key !== "z" && key !== "y") || document.querySelector("dialog[open], [type=search]:focus")) return;
      event.preventDefault();
      if (key === "y" || event.shiftKey) draft.redo();
      else draft.undo();
    };
    addEventListener("keydown", press);
    return () => removeEventListener("keydown", press);
  }, []);
  // The library's "Use" leads here.
  useEffect(() => {
    const wanted = saved.data?.find((it) => it.name === route.value.query.get("use"));
    if (!wanted) return;
    editor.add(wanted);
    go(plan ? link("editor", plan) : link("editor"), { replace: true });
  }, [saved.data === undefined]);

  /** @type {(offer: import("./palette.js").Offer, at?: import("./draft.js").Point) => void} */
  const add = (offer, at) => {
    const spot = at && viewport.locate(at);
    if (!spot) editor.add(offer);
    else if (spot.isInside) editor.add(offer, onGrid({ x: spot.x - WIDTH / 2, y: spot.y - HEIGHT / 2 }));
  };
  const discard = () => {
    draft.change({ text: fresh, positions: new Map() });
    draft.rebase(current);
    toast("The draft is discarded. Undo brings it back.", "info");
  };
  const start = async () => {
    if (!name) {
      editor.select(undefined, { focus: true });
      throw new Error("Give the plan a name.");
    }
    try {
      setReviewed(await review(draft, name));
    } catch (error) {
      if (error instanceof ApiError && error.problem.stage) editor.select(error.problem.stage);
      throw error;
    }
  };

  const isChanged = editor.text !== (draft.base?.text ?? fresh);
  const actions = html`<${Button} kind="quiet" icon="undo-2" label="Undo" disabled=${!draft.past.length} onClick=${() => draft.undo()} />
    <${Button} kind="quiet" icon="redo-2" label="Redo" disabled=${!draft.future.length} onClick=${() => draft.redo()} />
    <${Button} disabled=${!isChanged} onClick=${discard}>Discard draft<//>
    ${can("operator") && html`<${Button} kind="primary" icon="play" disabled=${!editor.stages.length || Boolean(editor.fault)} onClick=${start}>${isUpdate ? "Update…" : "Run…"}<//>`}`;
  const badge = html`${isUpdate ? html`<a href=${link("plans", draft.base?.name ?? "")}>version ${draft.base?.version}</a>` : html`<${Badge}>new<//>`}
    ${isChanged && html`<${Badge} tone="info" title="It is kept in this browser until you run it">${draft.isRestored ? "unsent draft, restored" : "unsent draft"}<//>`}`;

  return html`<${Page} class="editor" title=${name || "New plan"} badge=${badge} actions=${actions}>
    ${!can("operator") && html`<${Notice}>As a viewer you can draft a plan, but neither check nor run it.<//>`}
    ${!draft.isKept && html`<${Notice} tone="warn">This browser refuses to keep the draft, so a reload would lose it.<//>`}
    ${
      draft.isRestored &&
      current &&
      draft.base?.etag !== current.etag &&
      html`<${Notice} tone="warn">Your draft is older than version ${current.version}, which ${current.by ?? "somebody"} has applied since.<//>`
    }
    <div class="workbench">
      <${Palette} types=${catalog.types} saved=${saved.data ?? []} inert=${Boolean(editor.fault)} onAdd=${add} />
      <${Canvas} editor=${editor} viewport=${viewport} />
      <${Inspector} editor=${editor} catalog=${catalog} onSave=${setSaving} />
      <section class="card toml" aria-label="TOML">
        <header><h2>TOML</h2></header>
        <${TextPane} editor=${editor} onInput=${(/** @type {string} */ text) => draft.change({ text }, "text")} />
        <${Verdict} editor=${editor} />
      </section>
    </div>
    ${reviewed && html`<${ReviewDialog} draft=${draft} review=${reviewed} onReview=${setReviewed} />`}
    ${
      saving &&
      html`<${SaveDialog} role=${saving.role} name=${saving.name} text=${savedText(saving)} onSaved=${saved.refresh} onClose=${() => setSaving(undefined)}>
        <pre class="line-changes">${savedText(saving)}</pre>
      <//>`
    }
  <//>`;
}

/** @param {{editor: Editor}} props */
function Verdict({ editor }) {
  const { stages, mistakes, check, isChecked, fault } = editor;
  const [first] = mistakes;
  const reach = () => {
    if (first.stage) editor.select(first.stage, { focus: true });
    else if (first.line) showLine(first.line);
    else editor.select(undefined, { focus: true });
  };
  const place = first?.stage ?? (first?.line && (fault || first.key) ? `Line ${first.line}` : undefined);
  const notes = check?.notes.length ?? 0;
  return html`<div class="verdict ${isChecked || fault ? "" : "stale"}" role="status" aria-label="Check">
    ${
      first
        ? html`<button type="button" class="wrong" title=${describe(first)} onClick=${reach}>
            <${Icon} name="circle-alert" /><span>${place && html`<strong>${place}: </strong>`}<${Sentence} text=${describe(first)} /></span>
          </button>
          ${mistakes.length > 1 && html`<${Badge} tone="bad">${mistakes.length - 1} more<//>`}`
        : (check || (stages.length > 0 && can("operator"))) &&
          html`<span class="sound"><${Icon} name="circle-check" />${isChecked ? "The plan is valid" : "Checking…"}</span>
            ${notes > 0 && html`<button type="button" class="badge warn" onClick=${() => editor.select(undefined)}>${plural(notes, "note")}</button>`}`
    }
  </div>`;
}
