import { useState } from "../../vendor/preact.js";
import { useEvents } from "../event-feed.js";
import { dateTime } from "../format.js";
import { html } from "../html.js";
import { link } from "../router.js";
import { Badge } from "../widgets/badge.js";
import { matches, Search } from "../widgets/choices.js";
import { Card, Page } from "../widgets/page.js";
import { Table } from "../widgets/table.js";
import { Words } from "../widgets/words.js";

/** @typedef {import("../types.js").ClusterEvent} ClusterEvent */

const MAX_EVENTS = 500;

/** @param {string} kind */
export function toneOfEvent(kind) {
  if (/-(down|failed|broken|lost|damaged|refused)$/.test(kind)) return "bad";
  if (/-(suspect|degraded|found|cancelled|restarted|replaced|full|unavailable|short)$/.test(kind)) return "warn";
  if (/-(up|done|running|joined|cleared|finished)$/.test(kind)) return "good";
  return /^(adapt|move|change|drain)-/.test(kind) ? "info" : "";
}

export function EventsPage() {
  return html`<${Page} title="Events" subtitle="What happened in the cluster, and why."><${Events} /><//>`;
}

/** @param {{plan?: string}} props */
export function Events({ plan }) {
  const [search, setSearch] = useState("");
  const rows = useEvents(MAX_EVENTS, plan)?.filter((event) =>
    matches(search, [event.kind, event.plan, event.node, event.message]),
  );
  /** @type {(import("../widgets/table.js").Column<ClusterEvent> | false)[]} */
  const columns = [
    { title: "Time", cell: ({ time }) => dateTime(time) },
    { title: "Kind", cell: ({ kind }) => html`<${Badge} tone=${toneOfEvent(kind)}>${kind}<//>` },
    !plan && {
      title: "About",
      cell: (event) =>
        event.plan
          ? html`<a href=${link("plans", event.plan)}>${event.plan}</a>`
          : event.node && html`<a href=${link("nodes", event.node)}>${event.node}</a>`,
    },
    { title: "What happened", kind: "prose", cell: ({ message }) => html`<${Words} text=${message} />` },
  ];
  return html`<${Card} title="The latest events, live" flush actions=${html`<${Search} label="Find events" value=${search} onChange=${setSearch} />`}>
    <${Table} label="Events" columns=${columns} rows=${rows} rowKey=${(/** @type {ClusterEvent} */ { id }) => id} empty=${search ? `None of the latest ${MAX_EVENTS} matches.` : "Nothing has happened yet."} />
  <//>`;
}
