// The console's view of sites, and of a plan with `each`.
import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { Cluster, openPage, signIn, startBrowser, waitFor } from "./harness.js";

const NETWORK = `default_link = { round_trip = "4ms" }\nsites = { hq = {}, milan = {}, turin = {} }\n`;

const PLAN = `
[sources.tills]
type = "generator"
each = { label = "shop" }
rate = 20
set = { town = "\${site.town}" }
[operators.some]
type = "filter"
each = { label = "shop" }
inputs = ["tills"]
where = "n > 1"
[sinks.out]
type = "file"
inputs = ["some"]
path = "sales.jsonl"`;

let cluster, browser;

before(async () => {
  [cluster, browser] = await Promise.all([Cluster.start({ network: NETWORK }), startBrowser()]);
  await cluster.addAccount("olga", "operator");
  await cluster.api("PATCH", "/v1/sites/milan", { labels: { shop: true }, variables: { town: "Milano" } });
  await cluster.api("PATCH", "/v1/sites/turin", { labels: { shop: true } });
  await cluster.apply("sales", PLAN);
});

after(() => Promise.all([browser?.close(), cluster?.stop()]));

test("a site that lacks a variable shows why, and starts once it is given one", async (t) => {
  const page = await openPage(t, browser, cluster.url);
  await signIn(page, "olga", "/#/sites");
  const turin = page.getByRole("row", { name: /^turin/ });
  await turin.getByText("has no variable").waitFor();
  await page.getByRole("button", { name: "Edit turin" }).click();
  await page.getByLabel("Variables").fill("town=Torino");
  await page.getByRole("button", { name: "Save" }).click();
  await turin.getByRole("link", { name: "sales" }).waitFor();
  await waitFor("the plan", async () => (await cluster.api("GET", "/v1/plans/sales")).state === "running");
  assert.deepEqual(page.refusals, ["401 /v1/me"]);
});

test("a plan with each shows its sites, their instances and their records", async (t) => {
  const page = await openPage(t, browser, cluster.url);
  await signIn(page, "olga", "/#/plans/sales");
  await page.getByRole("table", { name: "Sites" }).getByRole("link", { name: "turin" }).waitFor();
  await waitFor("a rate on both edges", async () => (await page.locator(".graph-edge.busy").count()) === 2);
  await page.goto("/#/plans/sales/instances");
  await page.getByRole("cell", { name: "tills 0 at milan", exact: true }).waitFor();
  await page.goto("/#/plans/sales/records?stage=tills");
  for (const town of ["Torino", "Milano"]) await page.locator(".plot .legend").getByText(town).waitFor();
  await page.goto("/#/plans/sales@milan");
  await page.getByRole("link", { name: "The whole plan" }).waitFor();
  assert.deepEqual(page.refusals, ["401 /v1/me"]);
});

test("the map takes no two sites' instances for one that has moved", async (t) => {
  const page = await openPage(t, browser, cluster.url);
  await signIn(page, "olga");
  for (let polls = 0; polls < 3; polls++) await page.waitForResponse("/v1/plans");
  assert.equal(await page.locator(".map-move").count(), 0);
});

test("a stage with each is scaled at one site", async (t) => {
  const page = await openPage(t, browser, cluster.url);
  await signIn(page, "olga", "/#/plans/sales/instances?stage=some");
  await page.getByRole("button", { name: "Scale" }).click();
  const dialog = page.getByRole("dialog");
  await dialog.getByLabel("Stage").selectOption("some at turin");
  await dialog.getByText("It has 1 now").waitFor();
  await dialog.getByRole("button", { name: "Scale" }).click();
  await page.getByRole("cell", { name: "some 1 at turin", exact: true }).waitFor();
  assert.equal(await page.getByRole("cell", { name: "some 1 at milan", exact: true }).count(), 0);
});

test("the editor saves a source with variables, and warns of the sites at which a change would fail", async (t) => {
  const page = await openPage(t, browser, cluster.url);
  const button = (name, within = page) => within.getByRole("button", { name, exact: true });
  await signIn(page, "olga", "/#/editor/sales");
  await button("source tills").click();
  await page.locator('[data-key="each.label"] option[value="shop"]').waitFor({ state: "attached" });
  await button("Save for other plans").click();
  await button("Save", page.getByRole("dialog")).click();
  await button("Add saved source tills").waitFor();
  const { uses } = await cluster.api("GET", "/v1/saved-stages/tills");
  assert.deepEqual(
    uses.map(({ plan, stage }) => [plan, stage]),
    [["sales", "tills"]],
  );

  await cluster.api("PATCH", "/v1/sites/milan", { variables: { least: "5" } });
  await page.getByLabel("The plan as TOML").fill(PLAN.replace("n > 1", "n > ${site.least}"));
  await button("Update…").click();
  await page
    .getByRole("dialog")
    .getByText(/turin.*has no variable/)
    .waitFor();
  await button("Update", page.getByRole("dialog")).click();
  await page
    .getByRole("table", { name: "Sites" })
    .getByRole("row", { name: /^milan running v2/ })
    .waitFor();
});
