import { useState } from "../../vendor/preact.js";
import { path, send } from "../api.js";
import { bytes, count, dateTime, duration, NONE } from "../format.js";
import { html } from "../html.js";
import { ShareLink, versionOf } from "../plan/shares.js";
import { useList } from "../polling.js";
import { can } from "../roles.js";
import { link } from "../router.js";
import { sum } from "../totals.js";
import { Badge, Status } from "../widgets/badge.js";
import { matches, Search } from "../widgets/choices.js";
import { Dialog, DialogButton } from "../widgets/dialog.js";
import { Field } from "../widgets/field.js";
import { Tiles } from "../widgets/figures.js";
import { Card, Page, Refusal } from "../widgets/page.js";
import { Table } from "../widgets/table.js";
import { toast } from "../widgets/toast.js";
import { Words } from "../widgets/words.js";

/** @typedef {import("../types.js").Site} Site */

const DAY_S = 86_400;

/** @param {number | null} seconds */
function roughly(seconds) {
  if (seconds === null) return NONE;
  return seconds < 2 * DAY_S ? duration(Math.max(1, Math.round(seconds)) * 1000) : `${Math.round(seconds / DAY_S)} d`;
}

export function SitesPage() {
  const { data, error, refresh } = useList("/v1/sites", 2000);
  const [search, setSearch] = useState("");
  const editing = (/** @type {Site} */ site) => (/** @type {() => void} */ close) =>
    html`<${SiteDialog} site=${site} onChange=${refresh} onClose=${close} />`;
  /** @type {(import("../widgets/table.js").Column<Site> | false)[]} */
  const columns = [
    {
      title: "Site",
      cell: ({ name, nodes, labels }) =>
        html`<div class="row">
          ${nodes.length === 1 ? html`<a class="strong" href=${link("nodes", nodes[0])}>${name}</a>` : html`<strong>${name}</strong>`}
          ${labels.map((label) => html`<${Badge}>${label}<//>`)}
        </div>`,
      sort: ({ name }) => name,
    },
    {
      title: "Status",
      cell: ({ status }) => html`<${Status} state=${status ?? "no node"} />`,
      sort: (it) => it.status,
    },
    {
      title: "Last contact",
      kind: "number",
      cell: ({ last_contact_age_s: age, last_contact_at: time }) =>
        age === null ? NONE : html`<span title=${dateTime(time)}>${roughly(age)} ago</span>`,
      sort: (it) => it.last_contact_age_s,
    },
    { title: "Backlog", kind: "number", cell: (it) => count(it.backlog_records), sort: (it) => it.backlog_records },
    {
      title: "Disk full in",
      kind: "number",
      cell: (it) => html`${roughly(it.disk_full_in_s)}<div class="muted">${bytes(it.disk_room_bytes)} left</div>`,
      sort: (it) => it.disk_full_in_s ?? Infinity,
    },
    {
      title: "Plans",
      cell: ({ shares }) =>
        shares.map(
          (share) => html`<div class="row">
            <${ShareLink} share=${share}>${share.plan}<//>${versionOf(share)}${share.state !== "running" && html`<${Status} state=${share.state} />`}
          </div>`,
        ),
    },
    { title: "Garua", cell: (it) => it.garua_version || NONE, sort: (it) => it.garua_version },
    {
      title: "Last error",
      kind: "prose",
      cell: ({ last_error: last }) =>
        last ? html`<${Words} text=${last.message} /><div class="muted">${dateTime(last.time)}</div>` : NONE,
      sort: (it) => it.last_error?.time,
    },
    can("operator") && {
      title: "Actions",
      kind: "actions",
      cell: (site) => html`<${DialogButton} small icon="pencil" label="Edit ${site.name}" dialog=${editing(site)} />`,
    },
  ];
  const rows = data?.filter((site) => matches(search, [site.name, site.status, ...site.labels]));
  return html`<${Page} title="Sites" subtitle="Where nodes stand, and how each place is doing.">
    <${Refusal} error=${error} />
    ${data && html`<${Summary} sites=${data} />`}
    <${Card} title="All sites" flush actions=${html`<${Search} label="Find sites" value=${search} onChange=${setSearch} />`}>
      <${Table} label="Sites" columns=${columns} rows=${rows} rowKey=${(/** @type {Site} */ { name }) => name} empty=${search ? "No site matches." : "No node has joined."} />
    <//>
  <//>`;
}

/** @param {{sites: Site[]}} props */
function Summary({ sites }) {
  const away = sites.filter(({ status }) => status === "suspect" || status === "down").length;
  const shares = sites.flatMap((site) => site.shares);
  const troubled = shares.filter(({ problem }) => problem).length;
  const behind = shares.filter((share) => share.version !== share.target_version).length;
  const tiles = [
    { title: "Sites", value: count(sites.length), note: `${count(away)} cut off`, tone: away ? "warn" : "" },
    {
      title: "Shares",
      value: count(shares.length),
      note: `${count(troubled)} in trouble`,
      tone: troubled ? "bad" : "",
    },
    { title: "Behind", value: count(behind), note: "shares that wait for a version" },
    { title: "Backlog", value: count(sum(sites, (site) => site.backlog_records)), note: "records at sites" },
  ];
  return html`<${Tiles} tiles=${tiles} />`;
}

/**
 * It sends only what was changed, so that the rest goes on following the nodes' flags.
 * @param {{site: Site, onChange: () => void, onClose: () => void}} props
 */
function SiteDialog({ site, onChange, onClose }) {
  const [{ labels, variables }] = useState(site);
  // A line cannot hold a value with a line break, so such a variable is left as it is.
  const [shown] = useState(new Map(Object.entries(variables).filter(([, value]) => !/[\r\n]/.test(value))));
  const save = async (/** @type {Record<string, string>} */ values) => {
    const linesOf = (/** @type {string} */ text) => text.split(/\r?\n/).filter((line) => line.trim());
    const wanted = linesOf(values.labels).map((label) => label.trim());
    const given = new Map(
      linesOf(values.variables).map((line) => {
        const at = line.indexOf("=");
        if (at < 1) throw new Error(`Write "${line}" as NAME=VALUE.`);
        return [line.slice(0, at).trim(), line.slice(at + 1)];
      }),
    );
    const changedLabels = [...labels, ...wanted].filter((label) => labels.includes(label) !== wanted.includes(label));
    const changedVariables = [...shown.keys(), ...given.keys()].filter((name) => shown.get(name) !== given.get(name));
    await send("PATCH", path`/v1/sites/${site.name}`, {
      labels: Object.fromEntries(changedLabels.map((label) => [label, wanted.includes(label)])),
      variables: Object.fromEntries(changedVariables.map((name) => [name, given.get(name) ?? null])),
    });
    toast(`${site.name} is changed.`);
    onChange();
  };
  return html`<${Dialog} title="Edit ${site.name}" onSubmit=${save} onClose=${onClose}>
    <${Field} label="Labels" hint="One a line. A site that loses a label ends its share of the plans that ask for it.">
      <textarea name="labels" rows="3" defaultValue=${labels.join("\n")} />
    <//>
    <${Field} label="Variables" hint="One NAME=VALUE a line. One that you remove is left to the nodes' flags again.">
      <textarea name="variables" rows="5" defaultValue=${[...shown].map(([name, value]) => `${name}=${value}`).join("\n")} />
    <//>
  <//>`;
}
