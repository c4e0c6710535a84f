// Sending a draft to the cluster: what it would change is shown first, and nobody's version is replaced unseen.
import { useState } from "../../vendor/preact.js";
import { ApiError, get, path, request } from "../api.js";
import { dateTime } from "../format.js";
import { html } from "../html.js";
import { go, link } from "../router.js";
import { Badge } from "../widgets/badge.js";
import { Button } from "../widgets/button.js";
import { Dialog } from "../widgets/dialog.js";
import { Checkbox } from "../widgets/field.js";
import { Notice } from "../widgets/notice.js";
import { toast } from "../widgets/toast.js";
import { Words } from "../widgets/words.js";
import { LineChanges } from "./line-changes.js";
import { SECTIONS } from "./stages.js";
import { tomlFromJson } from "./toml/from-json.js";
import { Sentence } from "./words.js";

/**
 * @typedef {import("./draft.js").Draft} Draft
 * @typedef {import("./draft.js").Base & {by: string | null, at: string}} Current
 * @typedef {{stage: string, change: string, details: string[], discards: string | null}} StageDifference
 * @typedef {{version: number, starts_anew: boolean, settings: string[], stages: StageDifference[], warnings?: string[]}} Difference
 * @typedef {{name: string, text: string, current: Current | null, difference?: Difference}} Review without a difference, a conflict
 */

/** @type {Record<string, string>} */
const TONES = { added: "good", removed: "bad", changed: "info", replaced: "warn" };

/**
 * @param {string} name
 * @returns {Promise<Current | null>} null if there is no such plan
 */
export async function fetchCurrent(name) {
  try {
    const { headers, body: plan } = await request("GET", path`/v1/plans/${name}`);
    const { text, applied_by, applied_at } = await get(path`/v1/plans/${name}/versions/${plan.version}`);
    const toml = text.trimStart().startsWith("{") ? tomlFromJson(text, SECTIONS) : text;
    return { name, etag: headers.get("ETag") ?? "", version: plan.version, text: toml, by: applied_by, at: applied_at };
  } catch (error) {
    if (error instanceof ApiError && error.status === 404) return null;
    throw error;
  }
}

/**
 * @param {Draft} draft
 * @param {string} name
 * @returns {Promise<Review>}
 */
export async function review(draft, name) {
  const [{ text }, current] = [draft.value, await fetchCurrent(name)];
  const base = draft.base?.name === name ? draft.base : null;
  if (base?.etag !== current?.etag) return { name, text, current };
  const { body: difference } = await request("POST", path`/v1/plans/${name}/diff`, { plan: text });
  return { name, text, current, difference };
}

/** @typedef {{draft: Draft, review: Review, onReview: (review: Review | undefined) => void}} Props */

/** @param {Props} props */
export function ReviewDialog(props) {
  const { difference } = props.review;
  return difference ? html`<${Changes} ...${props} difference=${difference} />` : html`<${Conflict} ...${props} />`;
}

/** @param {Props & {difference: Difference}} props */
function Changes({ draft, review: { name, text, current }, difference, onReview }) {
  const { version, starts_anew: startsAnew, settings, stages, warnings = [] } = difference;
  const discards = current !== null && (startsAnew || stages.some((stage) => stage.discards));
  const [agrees, setAgrees] = useState(false);
  const apply = async () => {
    /** @type {Record<string, string>} */
    const headers = current ? { "If-Match": current.etag } : { "If-None-Match": "*" };
    try {
      const { status } = await request("PUT", path`/v1/plans/${name}?discard_state=${String(agrees)}`, {
        plan: text,
        headers,
      });
      toast(status === 202 ? `The change to ${name} is under way.` : `Version ${version} of ${name} is in force.`);
    } catch (error) {
      if (!(error instanceof ApiError && error.status === 412)) throw error;
      onReview({ name, text, current: await fetchCurrent(name) });
      return false;
    }
    draft.settle(name);
    go(link("plans", name));
    return true;
  };
  const row = (/** @type {StageDifference} */ { stage, change, details, discards }) => html`<li>
    <${Badge} tone=${TONES[change]}>${change}<//><strong>${stage}</strong>
    <div>
      ${details.map((detail) => html`<p class="muted"><${Words} text=${detail} /></p>`)}
      ${discards && html`<p class="field-error"><${Words} text="It loses ${discards}." /></p>`}
    </div>
  </li>`;
  const summary = !current
    ? "This starts a new plan."
    : startsAnew
      ? `The plan is not running, so version ${version} starts from scratch.`
      : version === current.version
        ? "The text means the same as the version in force, so nothing changes, and its comments are not stored."
        : `The plan changes to version ${version} while it runs.`;
  return html`<${Dialog} wide title="${current ? "Update" : "Run"} ${name}" action=${current ? "Update" : "Run"} onSubmit=${apply} onClose=${() => onReview(undefined)}>
    <p>${summary}</p>
    ${warnings.map((warning) => html`<${Notice} tone="warn"><${Sentence} text=${warning} /><//>`)}
    ${settings.map((setting) => html`<p><${Words} text=${setting} /></p>`)}
    ${stages.length > 0 && html`<ul class="stage-changes" aria-label="Stages that change">${stages.map(row)}</ul>`}
    ${current && html`<${LineChanges} label="Changes to the text" before=${current.text} after=${text} />`}
    ${discards && html`<${Checkbox} required label=${startsAnew ? "Start from scratch, without its state" : "Go ahead, and lose that"} checked=${agrees} onChange=${() => setAgrees(!agrees)} />`}
  <//>`;
}

/** @param {Props} props */
function Conflict({ draft, review: { name, text, current }, onReview }) {
  const base = draft.base?.name === name ? draft.base : null;
  const goOn = async () => {
    draft.rebase(current);
    onReview(await review(draft, name));
    return false;
  };
  const takeTheirs = () => {
    draft.change({ text: current?.text });
    draft.rebase(current);
    onReview(undefined);
    toast("The editor has their version now. Undo brings yours back.", "info");
  };
  const title = !current
    ? `${name} has been deleted`
    : base
      ? `${name} has changed meanwhile`
      : `There is a plan ${name} already`;
  return html`<${Dialog} wide danger title=${title} action=${current ? "Replace it with mine…" : "Run it anew…"} onSubmit=${goOn} onClose=${() => onReview(undefined)}>
    <${Notice} tone="warn">
      ${current ? `${current.by ?? "Somebody"} applied version ${current.version} at ${dateTime(current.at)}. ` : ""}
      ${base ? `Your draft began as version ${base.version}. ` : "To keep both, give yours another name. "}
      Nothing of yours has been applied.
    <//>
    ${
      current &&
      html`<h3>${base ? "What they changed" : "How yours differs from it"}</h3>
        <${LineChanges} label="Changes to the text" before=${(base ?? current).text} after=${base ? current.text : text} />
        <div class="row"><${Button} icon="download" onClick=${takeTheirs}>Edit their version instead<//></div>`
    }
  <//>`;
}
