import { useId, useLayoutEffect, useRef, useState } from "../../vendor/preact.js";
import { messageOf } from "../api.js";
import { html } from "../html.js";
import { Button } from "./button.js";
import { Notice } from "./notice.js";
import { Words } from "./words.js";

const FOCUSABLE = "a[href], :is(button, input, select, textarea):enabled, summary, [tabindex='0']";

/**
 * A modal form, open for as long as it is rendered. It closes when `onSubmit` has succeeded, and shows why if that throws.
 * @param {object} props
 * @param {string} props.title
 * @param {() => void} props.onClose
 * @param {(values: Record<string, string>) => unknown} [props.onSubmit] gets the named controls' values; gives `false` to stay open
 * @param {string} [props.action] the text of the button that submits
 * @param {boolean} [props.danger]
 * @param {boolean} [props.wide]
 * @param {import("../html.js").Children} [props.children]
 */
export function Dialog({ title, onClose, onSubmit, action = "Save", danger, wide, children }) {
  const element = useRef(/** @type {HTMLDialogElement | null} */ (null));
  const heading = useId();
  const { submit, busy, error } = useSubmit(async (values) => {
    if ((await onSubmit?.(values)) !== false) onClose();
  });

  useLayoutEffect(() => {
    const dialog = element.current;
    dialog?.showModal();
    // Closing it gives the focus back to what opened it.
    return () => dialog?.close();
  }, []);

  return html`<dialog ref=${element} class=${wide ? "wide" : ""} aria-labelledby=${heading} onCancel=${onClose} onKeyDown=${keepFocus}>
    <form class="stack" onSubmit=${submit}>
      <h2 id=${heading}>${title}</h2>
      ${children}
      ${error && html`<${Notice} tone="bad"><${Words} text=${error} /><//>`}
      <footer class="row">
        <${Button} onClick=${onClose}>${onSubmit ? "Cancel" : "Close"}<//>
        ${onSubmit && html`<${Button} type="submit" kind=${danger ? "danger" : "primary"} busy=${busy}>${action}<//>`}
      </footer>
    </form>
  </dialog>`;
}

/**
 * A button that opens a dialog.
 * @param {{dialog: (close: () => void) => import("../html.js").Children} & Parameters<typeof Button>[0]} props the others go to the button
 */
export function DialogButton({ dialog, ...button }) {
  const [isOpen, setOpen] = useState(false);
  return html`<${Button} aria-haspopup="dialog" ...${button} onClick=${() => setOpen(true)} />${isOpen && dialog(() => setOpen(false))}`;
}

/**
 * What a form needs that sends its values somewhere.
 * @param {(values: Record<string, string>, form: HTMLFormElement) => unknown} act
 */
export function useSubmit(act) {
  const [busy, setBusy] = useState(false);
  const [error, setError] = useState("");
  const submit = async (/** @type {SubmitEvent} */ event) => {
    event.preventDefault();
    event.stopPropagation();
    if (busy) return;
    const form = /** @type {HTMLFormElement} */ (event.currentTarget);
    setBusy(true);
    setError("");
    try {
      await act(Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, String(value)])), form);
    } catch (failure) {
      setError(messageOf(failure));
    }
    setBusy(false);
  };
  return { submit, busy, error };
}

/**
 * A browser lets Tab leave a modal dialog for its own toolbar.
 * @param {KeyboardEvent} event
 */
function keepFocus(event) {
  if (event.key !== "Tab") return;
  const stops = [.../** @type {HTMLElement} */ (event.currentTarget).querySelectorAll(FOCUSABLE)];
  const [from, to] = event.shiftKey ? [stops[0], stops.at(-1)] : [stops.at(-1), stops[0]];
  if (document.activeElement !== from || !(to instanceof HTMLElement)) return;
  event.preventDefault();
  to.focus();
}
