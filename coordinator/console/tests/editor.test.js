// The plan editor and the library, in Chromium, on one cluster.
import assert from "node:assert/strict";
import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { after, before, test } from "node:test";
import { Cluster, openPage, signIn, startBrowser, waitFor } from "./harness.js";

const MARKUP = "<img src=x onerror=alert(1)>";

const ticks = (name) => `# Kept as it is.
name = "${name}"
adapt = false

[sources.ticks]
type   = "generator"
count  = 9007199254740993 # beyond a double
rate   = 5.0
set    = { scale = 1.0, "wind speed" = "n % 7", who = "'${MARKUP}'" }

[operators.some]
type = "filter"
inputs = ["ticks"]
where = "n > 1" # the first are dull

[sinks.out]
type = "file"
inputs = ["some"]
path = "${name}.jsonl"
`;

let cluster, browser;

before(async () => {
  [cluster, browser] = await Promise.all([Cluster.start(), startBrowser()]);
  for (const name of ["otto", "olga"]) await cluster.addAccount(name, "operator");
});
after(() => Promise.all([browser?.close(), cluster?.stop()]));

const button = (within, name) => within.getByRole("button", { name, exact: true });
const settings = (page) => page.getByRole("region", { name: "Settings" });
const control = (page, name) => settings(page).getByLabel(name, { exact: true });
const toml = (page) => page.getByLabel("The plan as TOML");
const step = (page, name) => page.locator(`.step[data-stage="${name}"]`);
const isValid = (page) => page.getByRole("status", { name: "Check" }).getByText("The plan is valid").waitFor();
const confirm = (page, name) => button(page.getByRole("dialog"), name).click();

async function editor(t, user, address = "/#/editor") {
  const page = await openPage(t, browser, cluster.url);
  await signIn(page, user, address);
  await toml(page).waitFor();
  return page;
}

async function hasText(page, expected) {
  await waitFor("the text", async () => (await toml(page).inputValue()) === expected, 10_000).catch(() => {});
  assert.equal(await toml(page).inputValue(), expected);
}

/** With the mouse, from the middle of one element to the middle of another, or to a point in it. */
async function dragTo(page, from, to, position) {
  await from.hover();
  await page.mouse.down();
  const { x, y, width, height } = await to.boundingBox();
  await page.mouse.move(x + (position?.x ?? width / 2), y + (position?.y ?? height / 2), { steps: 4 });
  await page.mouse.up();
}

/** Replaces the text of the control that has the focus, and of the next. */
async function typeInTurn(page, first, second) {
  await page.keyboard.press("Control+a");
  await page.keyboard.type(first);
  await page.keyboard.press("Tab");
  await page.keyboard.type(second);
}

async function enter(locator, text) {
  await locator.fill(text);
  await locator.press("Enter");
}

test("a user signs in, builds a plan by dragging, runs it, moves an instance and sees the result", async (t) => {
  const page = await editor(t, "otto");
  const drop = (name, x, y) =>
    dragTo(page, button(page, `Add ${name}`), page.getByRole("region", { name: "Canvas" }), { x, y });
  const wire = (from, port, to) => dragTo(page, step(page, from).locator(`.port.${port}`), step(page, to));
  await control(page, "name").fill("dragged");
  await settings(page).getByText("More settings").click();
  await control(page, "adapt").selectOption("false");

  await drop("source generator", 100, 120);
  await control(page, "rate").fill("50");
  await button(page, "Add a field to set").click();
  await typeInTurn(page, "meter", "n % 4");

  await drop("operator filter", 300, 120);
  await wire("generator", "out", "filter");
  await control(page, "Field").fill("meter");
  await control(page, "Operator").selectOption(">=");
  await control(page, "Value").fill("2");

  await drop("sink file", 520, 120);
  await control(page, "path").fill("dragged.jsonl");
  await wire("filter", "out", "file");
  await drop("sink stdout", 520, 260);
  await wire("filter", "rejected", "stdout");
  // This would make a cycle, so nothing comes of it.
  await wire("file", "rejected", "filter");
  await hasText(
    page,
    `name = "dragged"\nadapt = false\n
[sources.generator]\ntype = "generator"\nrate = 50\nset = { meter = "n % 4" }\n
[operators.filter]\ntype = "filter"\ninputs = ["generator"]\nwhere = "meter >= 2"\n
[sinks.file]\ntype = "file"\ninputs = ["filter"]\npath = "dragged.jsonl"\n
[sinks.stdout]\ntype = "stdout"\ninputs = ["filter.rejected"]\n`,
  );
  await isValid(page);

  await button(page, "Run…").click();
  await page.getByRole("list", { name: "Stages that change" }).getByText("generator").waitFor();
  await confirm(page, "Run");
  await page.getByRole("link", { name: /^filter, filter on / }).waitFor();
  const from = await cluster.nodeOf("dragged", "filter");
  const to = from === "c" ? "b" : "c";

  await page.getByRole("link", { name: "Instances" }).click();
  await button(page, "Move filter 0").click();
  await page.getByLabel("To node").selectOption(to);
  await confirm(page, "Move");
  await page.getByRole("link", { name: new RegExp(`^filter, filter on ${to}`) }).waitFor();
  assert.equal(await cluster.nodeOf("dragged", "filter"), to);

  const written = async () =>
    (await readFile(join(cluster.work, "dragged.jsonl"), "utf8")).split("\n").slice(0, -1).map(JSON.parse);
  const atTheMove = (await written()).length;
  await page.getByRole("link", { name: new RegExp(`^filter, filter on ${to}`) }).click();
  await page.getByRole("link", { name: "Records", exact: true }).click();
  await page
    .getByRole("table", { name: "After filter" })
    .getByRole("cell", { name: "3", exact: true })
    .first()
    .waitFor();
  await waitFor("more records", async () => (await written()).length > atTheMove + 20);
  const numbers = (await written()).map(({ n }) => n);
  assert.deepEqual(
    numbers,
    numbers.map((_, index) => 2 * index + 2 - (index % 2)),
  );
});

test("a plan is built with the keyboard alone, from a file's fields", async (t) => {
  await writeFile(join(cluster.work, "rooms.csv"), `room,temp,${MARKUP}\nhall,20.5,1\n`);
  const page = await editor(t, "otto");
  const add = async (words) => {
    await page.getByLabel("Search stages").focus();
    await page.keyboard.type(`${words}\n`);
  };
  await add("file source");
  await typeInTurn(page, "rooms", "rooms.csv");
  await settings(page).getByRole("list", { name: "Fields that it emits" }).getByText(MARKUP).waitFor();
  await button(page, "Declare the 3 fields found").press("Enter");
  await button(page, `Remove ${MARKUP}`).press("Enter");
  await button(page, "Move temp up").press("Enter");
  await control(page, "Type of room").press("j");
  await add("throttle");
  await control(page, "every").fill("1s");
  await add("stdout");
  await control(page, "Inputs").selectOption("rooms.rejected");

  const throttle = button(page, "operator throttle");
  const { y } = await throttle.boundingBox();
  await throttle.press("ArrowDown");
  await waitFor("it to move", async () => (await throttle.boundingBox()).y > y);
  await throttle.press("Delete");
  await hasText(
    page,
    `name = "my-plan"\n
[sources.rooms]\ntype = "file"\npath = "rooms.csv"\nschema = { temp = "float", room = "json" }\n
[sinks.stdout]\ntype = "stdout"\ninputs = ["rooms.rejected"]\n`,
  );
  await isValid(page);
  assert.equal(await page.locator("main img").count(), 0);
});

test("the text and the forms follow each other, errors show in place, and nothing is lost", async (t) => {
  const page = await editor(t, "otto");
  const text = ticks("both");
  await toml(page).fill(text);
  await button(page, "source ticks").click();
  assert.equal(await control(page, "count").inputValue(), "9007199254740993");
  await control(page, "rate").fill("");
  await control(page, "rate").pressSequentially("7.0");
  await hasText(page, text.replace("5.0", "7.0"));
  await page.keyboard.press("Control+z");
  await hasText(page, text);
  assert.equal(await control(page, "rate").inputValue(), "5.0");
  await button(page, "Redo").click();
  await enter(control(page, "Stage name"), "beats");
  const renamed = text.replace("5.0", "7.0").replaceAll("ticks", "beats");
  await hasText(page, renamed);

  await toml(page).fill(renamed.replace("n > 1", "whom > 1"));
  await button(page, "operator some, has a problem").click();
  await settings(page).locator('[data-key="where"] .field-error').getByText("did you mean who?").waitFor();
  assert.equal(await page.locator(".toml-lines > .wrong").getAttribute("data-line"), "14");
  const [canvas, pane] = await Promise.all(
    ["Canvas", "TOML"].map((name) => page.getByRole("region", { name }).boundingBox()),
  );
  assert.ok(pane.y === canvas.y && pane.x > canvas.x + canvas.width, "the text is beside the canvas");

  const broken = renamed.replace('["some"]', '["some"');
  await toml(page).fill(broken);
  await page.reload();
  await page.getByRole("status", { name: "Check" }).getByText("Invalid TOML").waitFor();
  await hasText(page, broken);
  assert.equal(await page.locator("[inert] .step").count(), 3);
  await button(page, "Discard draft").click();
  await page.getByText("Drag a source here").waitFor();
  await button(page, "Undo").click();
  await hasText(page, broken);
});

test("the query builder quotes names and values, and leaves other SQL as it is", async (t) => {
  const page = await editor(t, "otto");
  const text = ticks("query");
  await toml(page).fill(text);
  await isValid(page);
  await button(page, "operator some").click();
  await button(page, "Add a group").click();
  const group = page.getByRole("group", { name: "Group of rules" });
  await group.getByLabel("Field").fill("who");
  await group.getByLabel("Value").fill("7");
  await button(group, "Add a rule").click();
  await group.getByLabel("Field").last().fill("who");
  await group.getByLabel("Operator").last().selectOption("contains");
  await group.getByLabel("Value").last().fill("it's");
  await control(page, "Field").first().fill("wind speed");
  await hasText(page, text.replace("n > 1", `\\"wind speed\\" > 1 AND (who = '7' OR contains(who, 'it''s'))`));
  await isValid(page);

  await toml(page).fill(text.replace("n > 1", "n % 2 = 0"));
  await settings(page).getByText("so it stays SQL").waitFor();
  await control(page, "where").fill("n IN (1, 2)");
  await button(page, "Rules").click();
  await control(page, "Value 3").pressSequentially("34");
  await hasText(page, text.replace("n > 1", "n IN (1, 2, 34)"));
});

test("every type of stage has a form, which has all its keys; a viewer's draft stays in the browser", async (t) => {
  await cluster.addAccount("vera", "viewer");
  const page = await editor(t, "vera");
  const { types } = await cluster.api("GET", "/v1/stage-types");
  const table = ({ role, name, keys }) => [
    `[${role}s.${role}-${name}]`,
    `type = "${name}"`,
    ...keys.map((key) => `${key.name} = ${key.example}`),
  ];
  const text = types.flatMap(table).join("\n");
  await toml(page).fill(text);
  for (const { role, name, keys } of types) {
    await step(page, `${role}-${name}`).getByRole("button").dispatchEvent("click");
    const shown = await settings(page).locator(".key-head label, summary code").allTextContents();
    assert.deepEqual(
      keys.filter((key) => !shown.includes(key.name)),
      [],
      name,
    );
  }
  await hasText(page, text);
  assert.deepEqual([await button(page, "Run…").count(), page.refusals], [0, ["401 /v1/me"]]);
});

test("a source is saved, listed with its status, changed and used again", async (t) => {
  await cluster.apply("saved", ticks("saved"));
  const page = await editor(t, "otto", "/#/editor/saved");
  await button(page, "source ticks").click();
  await button(page, "Save for other plans").click();
  await page.getByLabel("Description").fill(MARKUP);
  await confirm(page, "Save");
  await button(page, "Add saved source ticks").waitFor();

  await page.getByRole("link", { name: "Library" }).click();
  const row = page.getByRole("table", { name: "Sources" }).getByRole("row").filter({ hasText: MARKUP });
  await row.getByText("running").waitFor();
  assert.match(await row.innerText(), /saved[^]*\d{4}-\d\d-\d\d [\d:]{8}\s+otto/);
  await button(page, "Edit ticks").click();
  await page.getByLabel("rate", { exact: true }).fill("2");
  const theirs = { role: "source", text: 'type = "generator"\n' };
  await assert.rejects(cluster.api("PUT", "/v1/saved-stages/ticks", theirs), /428.*otto/);
  await cluster.api("PUT", "/v1/saved-stages/ticks", theirs, { "If-Match": "*" });
  await confirm(page, "Save");
  await page.getByText("admin.token has saved a source under this name").waitFor();
  await confirm(page, "Replace it");
  await row.getByText("not in use").waitFor();

  await page.getByRole("link", { name: "Use ticks in a new plan" }).click();
  await step(page, "ticks").waitFor();
  assert.match(await toml(page).inputValue(), /count = 9007199254740993\nrate = 2\nset = \{ scale = 1\.0,/);

  await page.getByRole("link", { name: "Library" }).click();
  await button(page, "Delete ticks").click();
  await confirm(page, "Delete");
  await page.getByText("No source is saved").waitFor();
});

test("of two users who update one plan, the second sees what the first has done", async (t) => {
  const text = ticks("shared");
  await cluster.apply("shared", text);
  const [otto, olga] = await Promise.all(["otto", "olga"].map((user) => editor(t, user, "/#/editor/shared")));
  const inForce = async () => {
    const { version } = await cluster.api("GET", "/v1/plans/shared");
    return (await cluster.api("GET", `/v1/plans/shared/versions/${version}`)).text;
  };
  // Both look at their change before either sends it.
  for (const [page, where] of [
    [otto, "n > 2"],
    [olga, "n > 3"],
  ]) {
    await toml(page).fill(text.replace("n > 1", where));
    await button(page, "Update…").click();
    await page.getByRole("dialog").locator("ins").getByText(where).waitFor();
  }
  await confirm(otto, "Update");
  await otto.getByText("Version 2 of shared is in force").waitFor();
  await confirm(olga, "Update");
  const conflict = olga.getByRole("dialog", { name: "shared has changed meanwhile" });
  await conflict.getByText("otto applied version 2").waitFor();
  await conflict.locator("ins").getByText("n > 2").waitFor();
  assert.match(await inForce(), /n > 2/);

  await confirm(olga, "Replace it with mine…");
  await olga.getByRole("dialog").locator("del").getByText("n > 2").waitFor();
  await confirm(olga, "Update");
  await olga.getByText("Version 3 of shared is in force").waitFor();
  await otto.getByRole("link", { name: "Edit", exact: true }).click();
  await hasText(otto, text.replace("n > 1", "n > 3"));
  assert.equal(await inForce(), text.replace("n > 1", "n > 3"));
});
