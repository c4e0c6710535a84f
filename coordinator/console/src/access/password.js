import { html } from "../html.js";
import { Field } from "../widgets/field.js";

export function NewPassword() {
  return html`<${Field} label="New password" hint="From 10 to 256 characters.">
      <input name="password" type="password" required minlength="10" autocomplete="new-password" />
    <//>
    <${Field} label="The same again"><input name="again" type="password" required autocomplete="new-password" /><//>`;
}

/** @param {Record<string, string>} values of a form that has `NewPassword` */
export function newPasswordIn({ password, again }) {
  if (password !== again) throw new Error("The two passwords differ.");
  return password;
}
