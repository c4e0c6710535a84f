import { NewPassword, newPasswordIn } from "../access/password.js";
import { ApiTokens } from "../access/tokens.js";
import { caller, send } from "../api.js";
import { html } from "../html.js";
import { Badge } from "../widgets/badge.js";
import { Dialog, DialogButton } from "../widgets/dialog.js";
import { Field } from "../widgets/field.js";
import { Notice } from "../widgets/notice.js";
import { Page } from "../widgets/page.js";
import { toast } from "../widgets/toast.js";

export function AccountPage() {
  const me = caller.value;
  if (!me) return null;
  const change = async (/** @type {Record<string, string>} */ values) => {
    await send("PUT", "/v1/me/password", { current: values.current, new: newPasswordIn(values) });
    toast("Your password is changed.");
  };
  const dialog = (
    /** @type {() => void} */ close,
  ) => html`<${Dialog} title="Change your password" action="Change" onSubmit=${change} onClose=${close}>
    <${Field} label="Present password"><input name="current" type="password" required autocomplete="current-password" /><//>
    <${NewPassword} />
  <//>`;
  return html`<${Page} title=${me.name} badge=${html`<${Badge} tone="info">${me.role}<//>`} subtitle="Your password, and tokens for your programs."
    actions=${me.has_account && html`<${DialogButton} icon="key-round" dialog=${dialog}>Change password<//>`}>
    ${!me.has_account && html`<${Notice}>You came in with the cluster's admin token, which has no password. For daily work, create an account under Access.<//>`}
    <${ApiTokens} owner=${me.name} />
  <//>`;
}
