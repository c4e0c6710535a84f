// The pages for somebody who is not signed in yet.

import { useEffect, useRef, useState } from "../../vendor/preact.js";
import { NewPassword, newPasswordIn } from "../access/password.js";
import { caller, messageOf, send } from "../api.js";
import { Brand } from "../frame.js";
import { html } from "../html.js";
import { go, link } from "../router.js";
import { Button } from "../widgets/button.js";
import { useSubmit } from "../widgets/dialog.js";
import { Field } from "../widgets/field.js";
import { Notice } from "../widgets/notice.js";
import { Words } from "../widgets/words.js";

export function SignInPage() {
  const { submit, busy, error } = useSubmit(async ({ name, password }) =>
    caller.set(await send("POST", "/auth/sign-in", { name, password })),
  );
  return html`<${Entrance} title="Sign in" error=${error} onSubmit=${submit}>
    <${Field} label="Name"><input name="name" required autocomplete="username" autocapitalize="none" /><//>
    <${Field} label="Password"><input name="password" type="password" required autocomplete="current-password" /><//>
    <${Button} type="submit" kind="primary" busy=${busy}>Sign in<//>
    <p class="muted">No account? Ask an admin for an invitation. With the cluster's admin token, <code>garua console</code> prints a link that signs you in.</p>
  <//>`;
}

/** @param {{code: string}} props */
export function LinkPage({ code }) {
  const [error, setError] = useState("");
  useEffect(() => void send("POST", "/auth/link", { code }).then(enter, (failure) => setError(messageOf(failure))), []);
  return html`<${Entrance} title=${error ? "This link did not sign you in" : "Signing in…"} error=${error}>
    ${error && html`<${Button} href=${link()}>Go to the console<//>`}
  <//>`;
}

/** @param {{code: string}} props */
export function InvitationPage({ code }) {
  const { submit, busy, error } = useSubmit(async (values) =>
    enter(await send("POST", "/auth/invitation", { code, password: newPasswordIn(values) })),
  );
  return html`<${Entrance} title="You are invited" error=${error} onSubmit=${submit}>
    <p class="muted">Choose a password for your account on this cluster.</p>
    <${NewPassword} />
    <${Button} type="submit" kind="primary" busy=${busy}>Create account<//>
  <//>`;
}

export function WaitingPage() {
  return html`<main class="entrance" aria-busy="true"><${Brand} /></main>`;
}

/**
 * Leaves the address that has the code, and keeps it out of the way of the Back button.
 * @param {import("../api.js").Caller} me
 */
function enter(me) {
  caller.set(me);
  go(link(), { replace: true });
}

/** @param {{title: string, error: string, onSubmit?: (event: SubmitEvent) => void, children: import("../html.js").Children}} props */
function Entrance({ title, error, onSubmit, children }) {
  const form = useRef(/** @type {HTMLFormElement | null} */ (null));
  useEffect(() => {
    document.title = `${title} · Garua`;
    if (!form.current?.contains(document.activeElement)) form.current?.querySelector("input")?.focus();
  }, [title]);
  return html`<main class="entrance">
    <${Brand} />
    <form ref=${form} class="card stack" onSubmit=${onSubmit}>
      <h1>${title}</h1>
      ${error && html`<${Notice} tone="bad"><${Words} text=${error} /><//>`}
      ${children}
    </form>
  </main>`;
}
