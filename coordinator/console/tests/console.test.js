// The console but for its editor, in Chromium, on one cluster. The tests run in their order.
import assert from "node:assert/strict";
import { once } from "node:events";
import { copyFile, writeFile } from "node:fs/promises";
import { connect, createServer } from "node:net";
import { join } from "node:path";
import { after, before, test } from "node:test";
import { Cluster, openPage, PASSWORD, ROOT, signIn, startBrowser, waitFor } from "./harness.js";

const MARKUP = "<img src=x onerror=alert(1)><b>bold</b>";
const BEYOND_A_DOUBLE = "9007199254740993";

const meters = (threshold) => `
adapt = false
[sources.readings]
type = "generator"
rate = 40
set = { meter = "n % 4", level = "n % 7 * 1.5", serial = "${BEYOND_A_DOUBLE}", "${MARKUP}" = "'${MARKUP}'" }
place = { node = "a" }
[operators.high]
type = "filter"
inputs = ["readings"]
where = "level > ${threshold}"
start_on = "a"
[operators.totals]
type = "running"
inputs = ["high"]
key = ["meter"]
aggregate = { seen = "count(*)" }
start_on = "a"
[sinks.out]
type = "file"
inputs = ["totals"]
path = "meters.jsonl"
place = { node = "a" }`;

const ONCE = `{
  "sources": { "lines": { "type": "file", "path": "lines.jsonl", "schema": { "n": "int" }, "rate": 100000.0 } },
  "sinks": { "out": { "type": "file", "inputs": ["lines"], "path": "once.jsonl" } }
}`;

const CAMERA = `
[sources.gate]
type = "video"
path = "crossing.mjpeg"
loop = true
rate = 4
place = { node = "a" }
[sinks.out]
type = "file"
inputs = ["gate"]
path = "/dev/null"
format = "json"
place = { node = "a" }`;

let cluster, browser;

before(async () => {
  [cluster, browser] = await Promise.all([Cluster.start(), startBrowser()]);
  await writeFile(join(cluster.work, "lines.jsonl"), `{"n": 1}\n${MARKUP}\n`);
  await copyFile(join(ROOT, "examples/data/crossing.mjpeg"), join(cluster.work, "crossing.mjpeg"));
  for (const [name, role] of [
    ["ada", "admin"],
    ["otto", "operator"],
    ["vera", "viewer"],
  ])
    await cluster.addAccount(name, role);
  for (const [name, text] of [
    ["meters", meters(1)],
    ["meters", meters(2)],
    ["camera", CAMERA],
  ])
    await cluster.apply(name, text);
  await cluster.api("PUT", "/v1/plans/once", ONCE, { "Content-Type": "application/json" });
});
after(() => Promise.all([browser?.close(), cluster?.stop()]));

const button = (within, name) => within.getByRole("button", { name, exact: true });
const table = (page, name) => page.getByRole("table", { name, exact: true });
const row = (page, name, hasText) => table(page, name).getByRole("row").filter({ hasText }).first();
const told = (page, text) => page.getByRole("status").getByText(text).first().waitFor();
const focused = (page) =>
  page.evaluate(() => document.activeElement.getAttribute("aria-label") ?? document.activeElement.textContent);

async function signedIn(t, name, address) {
  const page = await openPage(t, browser, cluster.url);
  await signIn(page, name, address);
  return page;
}

async function confirm(page, opener, action) {
  await button(page, opener).click();
  await button(page.getByRole("dialog"), action).click();
}

async function tabTo(page, name) {
  for (let presses = 0; presses < 80; presses++) {
    await page.keyboard.press("Tab");
    if (name.test(await focused(page))) return;
  }
  assert.fail(`Tab never reached ${name}`);
}

test("a password signs in, a wrong one does not, and a session can end", async (t) => {
  const page = await openPage(t, browser, cluster.url);
  await page.goto("/#/plans");
  await page.getByLabel("Name").fill("otto");
  await page.getByLabel("Password").fill("not the password");
  await page.keyboard.press("Enter");
  await page.getByRole("alert").waitFor();
  await page.getByLabel("Password").fill(PASSWORD);
  await page.keyboard.press("Enter");
  await row(page, "Plans", "meters").getByText("running").waitFor();

  await button(page, "dark theme").click();
  await page.reload();
  await button(page, "Sign out").click();
  await button(page, "Sign in").waitFor();
  assert.equal(await page.evaluate(() => getComputedStyle(document.documentElement).colorScheme), "dark");
  assert.equal((await page.request.get("/v1/plans")).status(), 401);

  const { code } = await cluster.api("POST", "/v1/sign-in-links", {});
  await page.goto(`/#/link/${code}`);
  await page.getByRole("heading", { name: "Cluster" }).waitFor();
  assert.ok(!page.url().includes(code));
  await page.goto(`/#/link/${code}`);
  await page.getByRole("heading", { name: "This link did not sign you in" }).waitFor();
});

test("a viewer sees every page, with no fault and no button that acts", async (t) => {
  const page = await signedIn(t, "vera");
  const pages = {
    "": page.getByRole("link", { name: /^a: up, \d+ instances/ }),
    "nodes/a": row(page, "Instances", "readings 0"),
    plans: row(page, "Plans", "once"),
    "plans/meters/instances": row(page, "Regions", "totals"),
    "plans/meters/actions": row(page, "Placement", "totals 0"),
    "plans/meters/records": page.getByRole("img", { name: "level, after high" }),
    "plans/meters/events": row(page, "Events", "plan-applied"),
    "plans/meters/logs": page.getByRole("region", { name: "Log" }),
    "plans/meters/versions": page.getByText('where = "level > 2"'),
    "plans/camera/frames": page
      .getByRole("img", { name: "frame after gate" })
      .or(page.getByRole("img", { name: "frame before out" })),
    "plans/once/rejected": table(page, "Rejected records"),
    events: row(page, "Events", "node-joined"),
    operations: row(page, "Operations", "Change to version 2"),
    history: row(page, "Requests", "sign-in"),
    "plans/meters": page.getByRole("img", { name: "Records out" }).locator("canvas"),
    access: page.getByRole("heading", { name: "For admins only" }),
    nowhere: page.getByRole("heading", { name: "There is no such page" }),
  };
  for (const [address, proof] of Object.entries(pages)) {
    await page.goto(`/#/${address}`);
    await proof.waitFor();
    const acting = page.getByRole("button", { name: /^(Pause|Resume|Run|Move|Scale|Drain|Remove|Delete|Roll|Cancel)/ });
    assert.deepEqual(await acting.allTextContents(), [], address);
  }
  assert.equal(await page.getByRole("link", { name: "Audit log" }).count(), 0);
  assert.deepEqual(page.refusals, ["401 /v1/me"]);
});

test("markup stays text, and an integer above 2^53 is exact", async (t) => {
  const page = await signedIn(t, "vera", "/#/plans/meters/records?stage=totals");
  const staysText = async (element) => {
    await element.getByText(MARKUP).first().waitFor();
    assert.equal(await page.locator("main :is(img, b:text('bold'))").count(), 0);
  };
  for (const side of ["Before totals", "After totals"]) {
    await table(page, side).getByRole("cell", { name: BEYOND_A_DOUBLE, exact: true }).first().waitFor();
    await staysText(table(page, side).locator("thead"));
    await staysText(table(page, side).locator("tbody"));
  }
  await page.getByLabel("Lines by").selectOption(MARKUP);
  await staysText(page.locator(".plot"));
  await page.goto("/#/plans/once/rejected");
  await staysText(table(page, "Rejected records"));
  await page.goto(`/#/plans/${encodeURIComponent(MARKUP)}`);
  await page.getByRole("alert").waitFor();
  await staysText(page.getByRole("heading"));
});

test("an instance is moved with the keyboard alone", async (t) => {
  const page = await signedIn(t, "otto");
  await page.getByRole("link", { name: /^b: up/ }).waitFor();
  await tabTo(page, /^Map of the cluster/);
  const view = () => page.locator(".viewport > g").getAttribute("transform");
  const whole = await view();
  await page.keyboard.press("+");
  assert.notEqual(await view(), whole);
  await tabTo(page, /^b: up/);
  await tabTo(page, /^meters$/);
  await page.keyboard.press("Enter");
  await page.getByRole("link", { name: /^totals, running on a/ }).waitFor();
  await tabTo(page, /^totals, running on a/);
  await page.keyboard.press("Enter");
  await page.locator(".graph-stage[aria-current]").waitFor();
  while ((await focused(page)) !== "Move") await page.keyboard.press("Shift+Tab");
  assert.equal(await page.evaluate(() => getComputedStyle(document.activeElement).outlineStyle), "solid");

  await page.keyboard.press("Enter");
  await page.getByRole("dialog").getByRole("option", { name: /^c / }).waitFor({ state: "attached" });
  for (const key of [...Array(7).fill("Tab"), ...Array(7).fill("Shift+Tab")]) {
    await page.keyboard.press(key);
    assert.ok(await page.evaluate(() => document.activeElement.closest("dialog") !== null));
  }
  await page.keyboard.press("Escape");
  await page.getByRole("dialog").waitFor({ state: "detached" });
  assert.equal(await focused(page), "Move");

  await page.keyboard.press("Enter");
  await page.getByRole("dialog").getByRole("option", { name: /^c / }).waitFor({ state: "attached" });
  for (const key of ["Tab", "c", "Tab", "Tab", "Tab", "Enter"]) await page.keyboard.press(key);
  await told(page, /^Done: .* of state copied/);
  await page.getByRole("link", { name: /^totals, running on c/ }).waitFor();
  assert.equal(await cluster.nodeOf("meters", "totals"), "c");
});

test("an operator drains, scales, pauses, rolls back, runs again and deletes", async (t) => {
  const page = await signedIn(t, "otto");
  await page.getByRole("link", { name: /^c: up/ }).waitFor();
  await row(page, "Nodes", "Drain").waitFor();
  await page.getByRole("link", { name: "meters" }).waitFor();
  await confirm(page, "Drain c", "Drain");
  await page.getByRole("img", { name: /^totals moved from c to / }).waitFor();
  await page.getByRole("list", { name: "Latest events" }).getByText("drain-done").waitFor();
  await button(page, "Undo drain of c").click();
  await page.getByRole("link", { name: /^c: up/ }).waitFor();

  await page.goto("/#/plans/meters/instances?stage=totals");
  await confirm(page, "Scale", "Scale");
  await row(page, "Instances", "totals 1").getByText("running").waitFor();
  await button(page, "Move totals 0").click();
  await page.getByLabel("Instance", { exact: true }).selectOption("readings 0");
  await button(page.getByRole("dialog"), "Move").click();
  await page.getByRole("dialog").getByRole("alert").getByText("place").first().waitFor();
  await page.keyboard.press("Escape");

  // Somebody changes the plan while the dialog is open.
  await button(page, "Roll back").click();
  await page.getByRole("option", { name: "version 1" }).waitFor({ state: "attached" });
  await cluster.apply("meters", meters(3));
  await page.getByText("Version 3 by admin.token").waitFor();
  await button(page.getByRole("dialog"), "Roll back").click();
  await page.getByRole("dialog").getByText("The plan has changed meanwhile").waitFor();
  await page.keyboard.press("Escape");
  await confirm(page, "Roll back", "Roll back");
  await page.getByText("Version 4 by otto").waitFor();
  assert.match((await cluster.api("GET", "/v1/plans/meters/versions/4")).text, /level > 2/);
  await button(page, "Pause").click();
  await button(page, "Resume").waitFor();
  assert.equal((await cluster.api("GET", "/v1/plans/meters")).paused, true);
  await button(page, "Resume").click();
  await button(page, "Pause").waitFor();

  const { run } = await cluster.api("GET", "/v1/plans/once");
  await page.goto("/#/plans/once");
  const sent = page.waitForRequest((request) => request.method() === "PUT");
  await confirm(page, "Run again", "Run");
  assert.equal((await sent).postData(), ONCE);
  await told(page, "once runs again");
  const again = await cluster.api("GET", "/v1/plans/once");
  assert.notEqual(again.run, run);
  await page.getByRole("dialog").waitFor({ state: "detached" });
  await confirm(page, "Delete", "Delete");
  await row(page, "Plans", "meters").waitFor();
  assert.deepEqual(
    (await cluster.api("GET", "/v1/plans")).map(({ name }) => name),
    ["camera", "meters"],
  );

  await page.goto("/#/history");
  await row(page, "Requests", "Drain c").getByText("done", { exact: true }).waitFor();
  await row(page, "Requests", "refused, 422").waitFor();
});

test("an admin invites somebody, who makes a token, and takes it all back", async (t) => {
  const admin = await signedIn(t, "ada", "/#/access/invitations");
  const secretFor = async (page, opener, fields) => {
    await button(page, opener).click();
    for (const [label, value] of Object.entries(fields)) await page.getByLabel(label, { exact: true }).fill(value);
    await button(page, "Create").click();
    const secret = await page.getByLabel("It is shown only now").inputValue();
    await button(page, "Close").click();
    return secret;
  };
  const guest = await openPage(t, browser, cluster.url);
  await guest.goto(await secretFor(admin, "New invitation", { Name: "gus" }));
  for (const label of ["New password", "The same again"]) await guest.getByLabel(label).fill(PASSWORD);
  await button(guest, "Create account").click();
  await guest.getByRole("link", { name: "gus" }).click();
  const headers = { Authorization: `Bearer ${await secretFor(guest, "New API token", { Name: "dashboards" })}` };
  assert.equal((await cluster.api("GET", "/v1/me", undefined, headers)).name, "gus");

  await button(guest, "Change password").click();
  await guest.getByLabel("Present password").fill(PASSWORD);
  for (const label of ["New password", "The same again"]) await guest.getByLabel(label).fill(`another ${PASSWORD}`);
  await button(guest, "Change").click();
  await told(guest, "Your password is changed");

  await admin.getByRole("link", { name: "Join tokens" }).click();
  await secretFor(admin, "New join token", { Node: "gateway" });
  await row(admin, "Join tokens", "gateway").waitFor();
  await admin.getByRole("link", { name: "API tokens" }).click();
  await confirm(admin, "Revoke dashboards", "Revoke");
  await told(admin, "is revoked");
  assert.equal((await fetch(`${cluster.url}/v1/me`, { headers })).status, 401);
  await admin.getByRole("link", { name: "Accounts" }).click();
  await button(admin, "Change gus").click();
  await admin.getByLabel("Role").selectOption("operator");
  await button(admin, "Save").click();
  await row(admin, "Accounts", "gus").getByText("operator").first().waitFor();
  await confirm(admin, "Delete gus", "Delete");
  await button(guest, "Sign in").waitFor();
  await admin.getByRole("link", { name: "Audit log" }).click();
  await row(admin, "Requests", "PUT /v1/me/password").getByRole("link", { name: "gus" }).waitFor();
});

test("it says when the coordinator is unreachable, and recovers by itself", async (t) => {
  const sockets = new Set();
  const relay = createServer((near) => {
    const { hostname, port } = new URL(cluster.url);
    const far = connect(port, hostname);
    for (const socket of [near, far])
      sockets.add(socket.on("error", () => [near, far].forEach((end) => end.destroy())));
    near.pipe(far).pipe(near);
  });
  const cut = () => {
    relay.close();
    for (const socket of sockets) socket.destroy();
  };
  await once(relay.listen(0, "127.0.0.1"), "listening");
  const { port } = relay.address();
  t.after(cut);

  const page = await openPage(t, browser, `http://127.0.0.1:${port}`);
  await signIn(page, "vera", "/#/events");
  await row(page, "Events", "node-joined").waitFor();
  cut();
  const banner = page.getByRole("alert").getByText("The coordinator is unreachable");
  await banner.waitFor();
  assert.ok(await row(page, "Events", "node-joined").isVisible());

  await cluster.api("POST", "/v1/plans/camera/pause");
  await waitFor("the port", () => once(relay.listen(port, "127.0.0.1"), "listening").catch(() => false));
  await banner.waitFor({ state: "detached" });
  const missed = table(page, "Events")
    .getByRole("row")
    .filter({ hasText: "plan-paused" })
    .filter({ hasText: "camera" });
  await missed.waitFor();
  assert.equal(await missed.count(), 1);
});
