import { useEffect, useState } from "../vendor/preact.js";
import { caller, get } from "./api.js";
import { html } from "./html.js";
import { route } from "./router.js";
import { useStore } from "./store.js";
import { Toasts } from "./widgets/toast.js";

export function App() {
  const [section, plan] = useStore(route).parts;
  const [page, setPage] = useState(/** @type {unknown} */ (null));
  useStore(caller);
  useEffect(() => void get("/v1/me").then((me) => caller.set(me)), []);
  useEffect(() => {
    if (section === "editor")
      import("./editor/page.js").then(({ EditorPage }) => setPage(html`<${EditorPage} key=${plan} plan=${plan} />`));
    if (section === "library")
      import("./pages/library.js").then(({ LibraryPage }) => setPage(html`<${LibraryPage} />`));
  }, [section, plan]);
  return html`<main>${caller.value && page}</main><${Toasts} />`;
}
