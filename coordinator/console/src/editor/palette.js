import { useState } from "../../vendor/preact.js";
import { capitalised } from "../format.js";
import { html } from "../html.js";
import { matches } from "../widgets/choices.js";
import { Icon } from "../widgets/icon.js";
import { drag } from "./dragging.js";
import { ROLES } from "./stages.js";
import { ROLE_ICONS } from "./types.js";

/**
 * @typedef {import("./draft.js").Point} Point
 * @typedef {{name: string, role: import("./types.js").Role, summary: string, text?: string}} Offer a saved stage has a text
 */

/**
 * @param {object} props
 * @param {import("./types.js").StageType[]} props.types
 * @param {import("./types.js").SavedStage[]} props.saved
 * @param {boolean} props.inert
 * @param {(offer: Offer, droppedAt?: Point) => void} props.onAdd
 */
export function Palette({ types, saved, inert, onAdd }) {
  const [search, setSearch] = useState("");
  const [held, hold] = useState(/** @type {{offer: Offer, at: Point} | undefined} */ (undefined));
  /** @type {[string, Offer[]][]} */
  const all = [
    ["Saved", saved.map((it) => ({ ...it, summary: it.description || `A ${it.type} ${it.role}.` }))],
    ...ROLES.map((role) => {
      // Standard input is for `garua run`, not for a cluster.
      const offers = types.filter((type) => type.role === role && type.name !== "stdin");
      return /** @type {[string, Offer[]]} */ ([`${capitalised(role)}s`, offers]);
    }),
  ];
  const groups = all
    .map(([title, offers]) => ({
      title,
      offers: offers.filter((it) => matches(search, [it.name, it.role, it.summary])),
    }))
    .filter(({ offers }) => offers.length);

  const addBest = (/** @type {KeyboardEvent} */ event) => {
    const offers = groups.flatMap((group) => group.offers);
    const best = offers.find((it) => matches(search, [it.name, it.role])) ?? offers[0];
    if (event.key !== "Enter" || !search.trim() || !best) return;
    setSearch("");
    onAdd(best);
  };
  const press = (/** @type {PointerEvent} */ event, /** @type {Offer} */ offer) =>
    drag(event, {
      move: (at) => hold({ offer, at }),
      drop: (at) => {
        hold(undefined);
        if (at) onAdd(offer, at);
      },
    });
  const item = (/** @type {Offer} */ offer) => html`<button
    type="button"
    class="offer ${offer.role}"
    tabindex=${offer === groups[0].offers[0] ? 0 : -1}
    title=${offer.summary}
    aria-label="Add ${offer.text === undefined ? "" : "saved "}${offer.role} ${offer.name}"
    onPointerDown=${(/** @type {PointerEvent} */ event) => press(event, offer)}
    onClick=${() => onAdd(offer)}
  >
    <${Icon} name=${ROLE_ICONS[offer.role]} /><span>${offer.name}</span>
    ${search.trim() && html`<small>${offer.summary.replaceAll("`", "")}</small>`}
  </button>`;

  return html`<section class="card palette" aria-label="Palette" inert=${inert}>
    <input
      type="search"
      aria-label="Search stages"
      placeholder="Search stages"
      value=${search}
      onInput=${(/** @type {{currentTarget: HTMLInputElement}} */ event) => setSearch(event.currentTarget.value)}
      onKeyDown=${addBest}
    />
    <div class="offers" onKeyDown=${walk}>
      ${groups.map(({ title, offers }) => html`<h3>${title}</h3>${offers.map(item)}`)}
      ${groups.length === 0 && html`<p class="empty">Nothing matches.</p>`}
    </div>
    ${
      held &&
      html`<div class="offer held ${held.offer.role}" style=${{ left: `${held.at.x}px`, top: `${held.at.y}px` }}>
        <${Icon} name=${ROLE_ICONS[held.offer.role]} /><span>${held.offer.name}</span>
      </div>`
    }
  </section>`;
}

/** @param {KeyboardEvent & {currentTarget: HTMLElement}} event */
function walk(event) {
  const step = { ArrowUp: -1, ArrowDown: 1 }[event.key];
  if (!step) return;
  event.preventDefault();
  const buttons = [...event.currentTarget.querySelectorAll("button")];
  buttons[buttons.findIndex((button) => button === event.target) + step]?.focus();
}
