import { Accounts } from "../access/accounts.js";
import { ApiTokens, Invitations, JoinTokens } from "../access/tokens.js";
import { html } from "../html.js";
import { link } from "../router.js";
import { Tabs } from "../widgets/choices.js";
import { Page } from "../widgets/page.js";

const TABS = [
  { id: "accounts", title: "Accounts", view: Accounts },
  { id: "invitations", title: "Invitations", view: Invitations },
  { id: "tokens", title: "API tokens", view: ApiTokens },
  { id: "join-tokens", title: "Join tokens", view: JoinTokens },
];

/** @param {{tab?: string}} props */
export function AccessPage({ tab }) {
  const current = TABS.find(({ id }) => id === tab) ?? TABS[0];
  return html`<${Page} title="Access" subtitle="Who may use the cluster, and which machines may join it.">
    <${Tabs} label="Kinds of access" tabs=${TABS.map(({ id, title }) => ({ title, href: link("access", id), isCurrent: id === current.id }))} />
    <${current.view} />
  <//>`;
}
