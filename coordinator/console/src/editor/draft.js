// The text that is being edited, with its history. It is kept in the browser until it has been applied.
import { caller } from "../api.js";
import { Store } from "../store.js";
import { faultIn } from "./toml/document.js";

/**
 * @typedef {{x: number, y: number}} Point
 * @typedef {object} Sheet
 * @property {string} text
 * @property {string} sound the latest text that was TOML, which the canvas and the forms show
 * @property {Map<string, Point>} positions of the stages that the user has placed
 * @typedef {{name: string, etag: string, version: number, text: string}} Base the plan in the cluster that the text began as
 */

const FORMAT = 1;
const MAX_STEPS = 200;
/** Typing in one place makes one step, until a pause this long. */
const PAUSE_MS = 1500;

/** @extends {Store<Sheet>} */
export class Draft extends Store {
  /** @type {Sheet[]} */
  past = [];
  /** @type {Sheet[]} */
  future = [];
  /** Whether it was left unsent at an earlier visit. */
  isRestored = false;
  /** False if the browser refuses to keep it. */
  isKept = true;
  #latest = { place: "", at: 0 };
  #key;

  /**
   * @param {string | undefined} plan its name in the address
   * @param {Base | null} base
   * @param {string} text what it starts with, unless one was left unsent
   */
  constructor(plan, base, text) {
    super({ text, sound: text, positions: new Map() });
    this.base = base;
    this.#key = `garua.draft/${caller.value?.name}/${plan ?? ""}`;
    const kept = this.#recall();
    if (!kept) return;
    this.isRestored = kept.text !== (kept.base?.text ?? text);
    const sheet = this.isRestored ? kept : this.value;
    this.value = { text: sheet.text, sound: sheet.sound, positions: new Map(kept.positions) };
    if (this.isRestored) this.base = kept.base;
  }

  /**
   * @param {Partial<Sheet>} change
   * @param {string} [place] where it was typed
   */
  change(change, place = "") {
    const sheet = { ...this.value, ...change };
    if (sheet.text === this.value.text && sheet.positions === this.value.positions) return;
    if (!faultIn(sheet.text)) sheet.sound = sheet.text;
    const goesOn = place && place === this.#latest.place && Date.now() - this.#latest.at < PAUSE_MS;
    if (!goesOn) this.past = [...this.past.slice(1 - MAX_STEPS), this.value];
    this.future = [];
    this.#show(sheet, place);
  }

  undo() {
    this.#step(this.past, this.future);
  }

  redo() {
    this.#step(this.future, this.past);
  }

  /** @param {Base | null} base */
  rebase(base) {
    this.base = base;
    this.isRestored = false;
    this.#show({ ...this.value }, "");
  }

  /** @param {string} plan it has been applied under this name. Only the positions are kept, for that plan. */
  settle(plan) {
    try {
      localStorage.removeItem(this.#key);
    } catch {
      // Then nothing was kept either.
    }
    this.#key = `garua.draft/${caller.value?.name}/${plan}`;
    if (this.#recall()?.text !== this.#recall()?.base?.text) return;
    this.rebase({ name: plan, etag: "", version: 0, text: this.value.text });
  }

  /**
   * @param {Sheet[]} from
   * @param {Sheet[]} to
   */
  #step(from, to) {
    const sheet = from.pop();
    if (!sheet) return;
    to.push(this.value);
    this.#show(sheet, "");
  }

  /**
   * @param {Sheet} sheet
   * @param {string} place
   */
  #show(sheet, place) {
    this.#latest = { place, at: Date.now() };
    try {
      const kept = { ...sheet, format: FORMAT, positions: [...sheet.positions], base: this.base };
      localStorage.setItem(this.#key, JSON.stringify(kept));
      this.isKept = true;
    } catch {
      this.isKept = false;
    }
    this.set(sheet);
  }

  /** @returns {{text: string, sound: string, positions: [string, Point][], base: Base | null} | undefined} */
  #recall() {
    try {
      const kept = JSON.parse(localStorage.getItem(this.#key) ?? "null");
      const isWhole = kept?.format === FORMAT && typeof kept.text === "string" && Array.isArray(kept.positions);
      return isWhole && !faultIn(kept.sound) ? kept : undefined;
    } catch {
      return undefined;
    }
  }
}
