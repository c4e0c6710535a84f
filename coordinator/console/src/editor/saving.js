// Saving a source or a sink for other plans.
import { ApiError, path, request } from "../api.js";
import { html } from "../html.js";
import { useState } from "../../vendor/preact.js";
import { Dialog } from "../widgets/dialog.js";
import { Field } from "../widgets/field.js";
import { Notice } from "../widgets/notice.js";
import { toast } from "../widgets/toast.js";
import { LineChanges } from "./line-changes.js";
import { NAME_PATTERN, NAME_RULE } from "./stages.js";
import { writeEntries } from "./toml/values.js";

/** @typedef {import("./types.js").SavedStage} SavedStage */

/** They make sense only in one plan. */
const WIRING = ["inputs", "grouping"];

/** @param {import("./stages.js").Stage} stage */
export function savedText({ table }) {
  return `${writeEntries(new Map([...table].filter(([key]) => !WIRING.includes(key)))).join("\n")}\n`;
}

/**
 * Before it replaces what the user has not seen, it shows that and asks again.
 * @param {object} props
 * @param {"source" | "sink"} props.role
 * @param {string} props.text
 * @param {string} props.name
 * @param {SavedStage} [props.edited] the one that the text began as
 * @param {() => void} props.onSaved
 * @param {() => void} props.onClose
 * @param {import("../html.js").Children} props.children
 */
export function SaveDialog({ role, text, name, edited, onSaved, onClose, children }) {
  const [rival, setRival] = useState(/** @type {SavedStage | undefined} */ (undefined));
  const save = async (/** @type {Record<string, string>} */ { name, description }) => {
    const [url, seen] = [path`/v1/saved-stages/${name}`, [rival, edited].find((it) => it?.name === name)];
    /** @type {Record<string, string>} */
    const headers = seen ? { "If-Match": seen.etag } : { "If-None-Match": "*" };
    try {
      await request("PUT", url, { json: { role, text, description }, headers });
    } catch (error) {
      if (!(error instanceof ApiError && error.status === 412)) throw error;
      setRival((await request("GET", url)).body);
      return false;
    }
    toast(`The ${role} ${name} is saved.`);
    onSaved();
    return true;
  };
  return html`<${Dialog} title=${edited ? `Edit ${edited.name}` : `Save a ${role}`} action=${rival ? "Replace it" : "Save"} danger=${Boolean(rival)} onSubmit=${save} onClose=${onClose}>
    <${Field} label="Name" hint=${NAME_RULE}>
      <input name="name" required pattern=${NAME_PATTERN} defaultValue=${name} readonly=${Boolean(edited)} onInput=${() => setRival(undefined)} />
    <//>
    <${Field} label="Description"><input name="description" maxlength="500" defaultValue=${edited?.description ?? ""} /><//>
    ${children}
    ${
      rival &&
      html`<${Notice} tone="warn">${rival.updated_by} has saved a ${rival.role} under this name. Yours would change it so:<//>
        <${LineChanges} label="Changes to the saved stage" before=${rival.text} after=${text} />`
    }
  <//>`;
}
