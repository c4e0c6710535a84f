import { path, send } from "../api.js";
import { html } from "../html.js";
import { follow } from "../operations.js";
import { can } from "../roles.js";
import { Button } from "../widgets/button.js";
import { Dialog, DialogButton } from "../widgets/dialog.js";
import { Checkbox, Field } from "../widgets/field.js";
import { toast } from "../widgets/toast.js";

/** @param {{node: import("../types.js").Node, small?: boolean, onChange: () => void, onRemoved?: () => void}} props */
export function NodeActions({ node: { name, status }, small, onChange, onRemoved = onChange }) {
  const drain = async (/** @type {Record<string, string>} */ { deadline }) => {
    follow(await send("POST", path`/v1/nodes/${name}/drain`, { deadline })).then(onChange);
    onChange();
  };
  const undo = async () => {
    await send("DELETE", path`/v1/nodes/${name}/drain`);
    toast(`${name} takes work again.`);
    onChange();
  };
  const remove = async (/** @type {Record<string, string>} */ { force }) => {
    await send("DELETE", path`/v1/nodes/${name}?force=${String(force === "on")}`);
    toast(`${name} is removed.`);
    onRemoved();
  };
  const drainDialog = (
    /** @type {() => void} */ close,
  ) => html`<${Dialog} title="Drain ${name}" action="Drain" onSubmit=${drain} onClose=${close}>
    <p>Its instances move to other nodes while they run, and it takes no new work until you undo this.</p>
    <${Field} label="Deadline" hint="Such as 90s or 5m; at most 24h."><input name="deadline" required defaultValue="5m" /><//>
  <//>`;
  const removeDialog = (
    /** @type {() => void} */ close,
  ) => html`<${Dialog} title="Remove ${name}" action="Remove" danger onSubmit=${remove} onClose=${close}>
    <p>The cluster forgets it and revokes its key. This cannot be undone.</p>
    <${Checkbox} name="force" label="Even if a plan needs it, which may lose records" />
  <//>`;
  if (!can("operator")) return null;
  return html`${
    status === "draining"
      ? html`<${Button} small=${small} icon="undo-2" label="Undo drain of ${name}" onClick=${undo}>Undo drain<//>`
      : html`<${DialogButton} small=${small} icon="log-out" label="Drain ${name}" dialog=${drainDialog}>Drain<//>`
  }
  ${can("admin") && html`<${DialogButton} small=${small} kind="danger" icon="trash-2" label="Remove ${name}" dialog=${removeDialog}>${small ? null : "Remove"}<//>`}`;
}
