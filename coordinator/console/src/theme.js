import { Store } from "./store.js";

const KEY = "garua-theme";
const SYSTEM_IS_DARK = matchMedia("(prefers-color-scheme: dark)");

export const THEMES = /** @type {const} */ (["system", "light", "dark"]);

/** What the user chose, and what that comes to. */
export const theme = new Store({ choice: "system", isDark: false });

/** @param {string} choice */
export function chooseTheme(choice) {
  show(choice);
  try {
    localStorage.setItem(KEY, choice);
  } catch {
    // A browser that keeps nothing has the choice for this visit.
  }
}

/** @param {string} choice */
function show(choice) {
  document.documentElement.dataset.theme = choice;
  theme.set({ choice, isDark: choice === "dark" || (choice === "system" && SYSTEM_IS_DARK.matches) });
}

function remembered() {
  try {
    return THEMES.find((choice) => choice === localStorage.getItem(KEY));
  } catch {
    return undefined;
  }
}

show(remembered() ?? "system");
SYSTEM_IS_DARK.addEventListener("change", () => show(theme.value.choice));
