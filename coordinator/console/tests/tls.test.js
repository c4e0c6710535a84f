// The console of a coordinator that serves TLS, with nodes that were started by hand. The tests run in their order.
import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, before, test } from "node:test";
import { promisify } from "node:util";
import { BINARY, newPage, startBrowser, waitFor } from "./harness.js";

const PAGE_ROWS = 50;

let folder, browser, page;
const processes = new Map();

const words = (command) => command.split(" ");
const button = (within, name) => within.getByRole("button", { name, exact: true });

function start(name, command) {
  const child = spawn(BINARY, words(command), { cwd: folder, stdio: "ignore" });
  process.on("exit", () => child.kill("SIGKILL"));
  processes.set(name, child);
}

async function garua(command) {
  const { stdout } = await promisify(execFile)(BINARY, words(`${command} --json --dir hub`), { cwd: folder });
  return JSON.parse(stdout);
}

before(async () => {
  [folder, browser] = await Promise.all([mkdtemp(join(tmpdir(), "garua-console-")), startBrowser()]);
  start("hub", "coordinator --data hub --listen 127.0.0.1:0 --api 0.0.0.0:0");
  await waitFor("the coordinator", () => existsSync(join(folder, "hub/api.url")));
  const hub = (await readFile(join(folder, "hub/listen.address"), "utf8")).trim();
  const flags = `--listen 127.0.0.1:0 --join ${hub} --token-file hub/join.token`;
  for (const name of ["a", "b", "c"]) start(name, `node --data ${name} --name ${name} --site ${name} ${flags}`);
  await waitFor("the nodes", async () => (await garua("nodes")).filter(({ status }) => status === "up").length === 3);
});

after(async () => {
  await browser?.close();
  const running = [...processes.values()].filter((child) => child.exitCode === null);
  await Promise.all(running.map((child) => child.kill("SIGKILL") && once(child, "exit")));
  await rm(folder, { recursive: true, force: true });
  assert.deepEqual(page?.faults, []);
});

test("a link signs in over TLS, with a cookie that goes nowhere else", async () => {
  const { url } = await garua("console");
  assert.match(url, /^https:/);
  // Chromium takes another CA only from the store of its user.
  page = await newPage(browser, new URL(url).origin, { ignoreHTTPSErrors: true });
  await page.goto(url);
  await page.getByRole("link", { name: /^c: up/ }).waitFor();
  const [{ secure, httpOnly, sameSite }] = await page.context().cookies();
  assert.deepEqual([secure, httpOnly, sameSite], [true, true, "Strict"]);
});

test("an admin removes a node, and the live events tell of it", async () => {
  await button(page, "Remove c").click();
  await button(page.getByRole("dialog"), "Remove").click();
  await page.getByRole("list", { name: "Latest events" }).getByText("node-removed").waitFor();
  await page.getByRole("link", { name: /^c: / }).waitFor({ state: "detached" });
  assert.deepEqual(
    (await garua("nodes")).map(({ name }) => name),
    ["a", "b"],
  );
});

test("operations are paged, and one that waits is cancelled", async (t) => {
  // Each move of a sink whose peer does not read takes long to fail, so those behind it wait.
  const peer = createServer({ pauseOnConnect: true }, (socket) => t.after(() => socket.destroy()));
  await once(peer.listen(0, "127.0.0.1"), "listening");
  t.after(() => peer.close());
  await writeFile(
    join(folder, "p.toml"),
    `sources.in = { type = "generator", noise = 1000, start_on = "a" }
     sinks.out = { type = "tcp", inputs = ["in"], connect = "127.0.0.1:${peer.address().port}", start_on = "a" }`,
  );
  await garua("apply p.toml");
  await waitFor("the sink to block", async () => (await garua("status p")).reason);
  const headers = { "X-CSRF-Token": (await (await page.request.get("/v1/me")).json()).csrf_token };
  const ids = [];
  while (ids.length < PAGE_ROWS + 2) {
    const data = { instance: 0, to: "b" };
    ids.unshift((await (await page.request.post("/v1/plans/p/stages/out/migrate", { headers, data })).json()).id);
  }

  await page.goto("/#/operations");
  const numbers = page.getByRole("table", { name: "Operations" }).locator("tbody td:first-child");
  const shows = (expected) =>
    waitFor(`${expected}`, async () => (await numbers.allTextContents()).join() === expected.join());
  await shows(ids.slice(0, PAGE_ROWS));
  await button(page, "Older").click();
  await shows(ids.slice(PAGE_ROWS));
  assert.ok(await button(page, "Older").isDisabled());
  await button(page, "Newer").click();

  await button(page, `Cancel operation ${ids[0]}`).click();
  await page.getByRole("row").nth(1).getByText("cancelled", { exact: true }).waitFor();
  assert.equal((await garua("operations --limit 1"))[0].state, "cancelled");
  assert.equal((await garua(`operation ${ids[1]}`)).state, "queued");
});
