import { html } from "../html.js";
import { can, ROLES } from "../roles.js";
import { Field } from "../widgets/field.js";

/** @param {{initial?: import("../api.js").Role}} props */
export function RoleField({ initial = "viewer" }) {
  // `selected` would undo the user's choice at each redraw.
  return html`<${Field} label="Role" hint="A viewer looks. An operator also runs plans and drains nodes. An admin also manages access.">
    <select name="role">${ROLES.filter(can).map((role) => html`<option value=${role} defaultSelected=${role === initial}>${role}</option>`)}</select>
  <//>`;
}
