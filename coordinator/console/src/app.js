import { useEffect, useErrorBoundary, useState } from "../vendor/preact.js";
import { caller, get, messageOf, request } from "./api.js";
import { Banner, Frame } from "./frame.js";
import { html } from "./html.js";
import { AccessPage } from "./pages/access.js";
import { AccountPage } from "./pages/account.js";
import { ClusterPage } from "./pages/cluster.js";
import { EventsPage } from "./pages/events.js";
import { HistoryPage } from "./pages/history.js";
import { NodePage } from "./pages/node.js";
import { OperationsPage } from "./pages/operations.js";
import { PlanPage } from "./pages/plan.js";
import { PlansPage } from "./pages/plans.js";
import { InvitationPage, LinkPage, SignInPage, WaitingPage } from "./pages/sign-in.js";
import { SitesPage } from "./pages/sites.js";
import { useResource } from "./polling.js";
import { can } from "./roles.js";
import { route } from "./router.js";
import { useStore } from "./store.js";
import { Button } from "./widgets/button.js";
import { Notice } from "./widgets/notice.js";
import { Page } from "./widgets/page.js";
import { Toasts } from "./widgets/toast.js";

const HEARTBEAT_MS = 3000;

export function App() {
  const { parts, query } = useStore(route);
  const me = useStore(caller);
  const [section = "", name] = parts;
  const hasCode = name !== undefined && (section === "link" || section === "invitation");
  // This notices an outage, the end of the session and a change of role, whatever page is open.
  const { error } = useResource(me === null || hasCode ? "/healthz" : "/v1/me", HEARTBEAT_MS, heartbeat);

  let content;
  if (hasCode) content = html`<${section === "link" ? LinkPage : InvitationPage} key=${name} code=${name} />`;
  else if (me === undefined) content = html`<${WaitingPage} />`;
  else if (me === null) content = html`<${SignInPage} />`;
  else {
    const identity = section === "access" ? section : `${section}/${name}`;
    content = html`<${Frame} key=${me.name} me=${me} section=${section} identity=${identity}>
      <${Fuse} key=${identity}>${pageFor(parts, query)}<//>
    <//>`;
  }
  return html`<${Banner} error=${error} />${content}<${Toasts} />`;
}

/**
 * @param {string} url
 * @param {AbortSignal} signal
 */
async function heartbeat(url, signal) {
  if (url === "/healthz") return get(url, signal);
  const before = caller.value;
  const { body } = await request("GET", url, { signal });
  if (caller.value === before && JSON.stringify(body) !== JSON.stringify(before)) caller.set(body);
  return undefined;
}

/**
 * @param {string[]} parts
 * @param {URLSearchParams} query
 */
function pageFor([section = "", name, tab], query) {
  const forAdmins = (/** @type {unknown} */ page) =>
    can("admin") ? page : html`<${Page} title="For admins only" subtitle="Your role does not allow this page." />`;
  switch (section) {
    case "":
      return html`<${ClusterPage} />`;
    case "nodes":
      return name ? html`<${NodePage} name=${name} />` : html`<${ClusterPage} />`;
    case "sites":
      return html`<${SitesPage} />`;
    case "plans":
      return name ? html`<${PlanPage} name=${name} tab=${tab} stage=${query.get("stage")} />` : html`<${PlansPage} />`;
    case "editor":
      return html`<${Lazy} load=${async () => (await import("./editor/page.js")).EditorPage} plan=${name} />`;
    case "library":
      return html`<${Lazy} load=${async () => (await import("./pages/library.js")).LibraryPage} />`;
    case "events":
      return html`<${EventsPage} />`;
    case "operations":
      return html`<${OperationsPage} />`;
    case "history":
      return html`<${HistoryPage} user=${caller.value?.name} isOwn />`;
    case "account":
      return html`<${AccountPage} />`;
    case "access":
      return forAdmins(html`<${AccessPage} tab=${name} />`);
    case "audit":
      return forAdmins(html`<${HistoryPage} user=${name} />`);
    default:
      return html`<${Page} title="There is no such page" subtitle="Choose one from the menu." />`;
  }
}

/**
 * A page whose code is fetched when it is first shown.
 * @param {{load: () => Promise<unknown>}} props the others go to the page
 */
function Lazy({ load, ...props }) {
  const [{ page, error }, setLoaded] = useState(/** @type {{page?: unknown, error?: unknown}} */ ({}));
  useEffect(() => {
    load().then(
      (page) => setLoaded({ page }),
      (error) => setLoaded({ error }),
    );
  }, []);
  if (error) throw error;
  return page ? html`<${page} ...${props} />` : null;
}

/**
 * Keeps a fault in one page from taking the menu with it.
 * @param {{children: import("./html.js").Children}} props
 */
function Fuse({ children }) {
  const [error] = useErrorBoundary((error) => console.error(error));
  if (!error) return children;
  const reload = html`<${Button} icon="refresh-cw" onClick=${() => location.reload()}>Reload<//>`;
  return html`<${Page} title="This page cannot be shown" actions=${reload}><${Notice} tone="bad">${messageOf(error)}<//><//>`;
}
