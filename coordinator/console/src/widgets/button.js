import { useState } from "../../vendor/preact.js";
import { messageOf } from "../api.js";
import { html } from "../html.js";
import { Icon } from "./icon.js";
import { toast } from "./toast.js";

/**
 * A button, or with `href` a link that looks like one. While a promise from `onClick` is pending it is busy,
 * and if that is rejected, a toast says why.
 * @param {object} props
 * @param {"primary" | "danger" | "quiet"} [props.kind]
 * @param {string} [props.icon]
 * @param {string} [props.label] its name, where the children do not say enough
 * @param {boolean} [props.small]
 * @param {boolean} [props.busy]
 * @param {boolean} [props.disabled]
 * @param {"button" | "submit"} [props.type]
 * @param {string} [props.href]
 * @param {(event: MouseEvent) => unknown} [props.onClick]
 * @param {import("../html.js").Children} [props.children]
 */
export function Button({ kind, icon, label, small, busy, type = "button", href, onClick, children, ...rest }) {
  const [pending, setPending] = useState(false);
  const waiting = busy || pending;
  const click = async (/** @type {MouseEvent} */ event) => {
    if (waiting) return event.preventDefault();
    const outcome = onClick?.(event);
    if (!(outcome instanceof Promise)) return;
    setPending(true);
    await outcome.catch((error) => toast(messageOf(error), "bad"));
    setPending(false);
  };
  const shown = waiting ? "loader-circle" : icon;
  const shared = {
    class: ["button", kind, small && "small", children == null && "bare"].filter(Boolean).join(" "),
    "aria-label": label,
    title: label,
    ...rest,
  };
  const content = html`${shown && html`<${Icon} name=${shown} />`}${children}`;
  // A busy button is not `disabled`, since that would take the focus from it.
  return href
    ? html`<a href=${href} ...${shared}>${content}</a>`
    : html`<button type=${type} aria-disabled=${waiting || undefined} onClick=${click} ...${shared}>${content}</button>`;
}
