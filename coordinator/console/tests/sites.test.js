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
[sinks.out]
type = "file"
inputs = ["tills"]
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
  await page.goto("/#/plans/sales/instances");
  await page.getByRole("cell", { name: "tills 0 at milan", exact: true }).waitFor();
  await page.goto("/#/plans/sales/records?stage=tills");
  await page.getByText("Torino").first().waitFor();
  await page.goto("/#/plans/sales@milan");
  await page.getByRole("link", { name: "The whole plan" }).waitFor();
  assert.deepEqual(page.refusals, ["401 /v1/me"]);
});
