import { useEffect, useRef } from "../vendor/preact.js";
import { caller, send, unreachableSince } from "./api.js";
import { clock } from "./format.js";
import { html } from "./html.js";
import { can } from "./roles.js";
import { link } from "./router.js";
import { useStore } from "./store.js";
import { chooseTheme, theme, THEMES } from "./theme.js";
import { Button } from "./widgets/button.js";
import { Icon } from "./widgets/icon.js";

/** @type {{title: string, role?: import("./api.js").Role, items: [section: string, title: string, icon: string][]}[]} */
const MENU = [
  {
    title: "Run",
    items: [
      ["", "Cluster", "earth"],
      ["sites", "Sites", "server"],
      ["plans", "Plans", "workflow"],
      ["editor", "Editor", "pencil"],
      ["library", "Library", "library"],
    ],
  },
  {
    title: "Follow",
    items: [
      ["events", "Events", "activity"],
      ["operations", "Operations", "list-checks"],
      ["history", "My history", "history"],
    ],
  },
  {
    title: "Administer",
    role: "admin",
    items: [
      ["access", "Access", "users"],
      ["audit", "Audit log", "scroll-text"],
    ],
  },
];

/**
 * The menu, and the page beside it.
 * @param {{me: import("./api.js").Caller, section: string, identity: string, children: import("./html.js").Children}} props
 */
export function Frame({ me, section, identity, children }) {
  const main = useRef(/** @type {HTMLElement | null} */ (null));
  const shown = useRef(identity);
  const focusPage = () => main.current?.focus({ preventScroll: true });
  useEffect(() => {
    if (shown.current === identity) return;
    shown.current = identity;
    if (!main.current?.contains(document.activeElement)) focusPage();
    main.current?.scrollTo(0, 0);
  }, [identity]);

  const current = (/** @type {string} */ item) => ((section === "nodes" ? "" : section) === item ? "page" : undefined);
  const signOut = async () => {
    await send("DELETE", "/v1/me/session");
    caller.set(null);
  };
  return html`<div class="frame">
    <button class="button skip" onClick=${focusPage}>Skip to the page</button>
    <aside class="sidebar">
      <${Brand} />
      <nav aria-label="Pages">
        ${MENU.filter(({ role }) => can(role ?? "viewer")).map(
          ({ title, items }) => html`<span class="menu-title">${title}</span>
            ${items.map(([item, text, icon]) => html`<a href=${link(item)} aria-current=${current(item)}><${Icon} name=${icon} />${text}</a>`)}`,
        )}
      </nav>
      <footer>
        <a class="me" href=${link("account")} aria-current=${current("account")} title="Your account">
          <${Icon} name="user" /><span><strong>${me.name}</strong><small>${me.role}</small></span>
        </a>
        <div class="row"><${ThemeSwitch} /><${Button} kind="quiet" small icon="log-out" onClick=${signOut}>Sign out<//></div>
      </footer>
    </aside>
    <main ref=${main} tabindex="-1">${children}</main>
  </div>`;
}

export function Brand() {
  return html`<div class="brand"><img src="console/styles/logo.svg" alt="" width="26" height="26" />Garua</div>`;
}

function ThemeSwitch() {
  const { choice } = useStore(theme);
  const icons = { system: "monitor", light: "sun", dark: "moon" };
  return html`<div class="segments" role="group" aria-label="Theme">
    ${THEMES.map(
      (
        each,
      ) => html`<button aria-pressed=${each === choice} aria-label="${each} theme" title="${each} theme" onClick=${() => chooseTheme(each)}>
        <${Icon} name=${icons[each]} />
      </button>`,
    )}
  </div>`;
}

/** @param {{error: import("./api.js").ApiError | undefined}} props that of the latest heartbeat */
export function Banner({ error }) {
  const since = useStore(unreachableSince);
  if (since === null) return null;
  const what =
    error?.status === 503 ? "This coordinator stands by; open the active one." : "The coordinator is unreachable.";
  return html`<div class="banner" role="alert">
    <${Icon} name="unplug" />
    <span><strong>${what}</strong> What you see is from before ${clock(since)}. Plans keep running without it, and the console keeps trying.</span>
  </div>`;
}
