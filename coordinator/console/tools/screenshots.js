// Shoots every page, light and dark, on real clusters: npm run screenshots -- DIR [3] [50] [demo]
import { spawn } from "node:child_process";
import { once } from "node:events";
import { copyFile, mkdir, readFile, writeFile } from "node:fs/promises";
import { join, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { BINARY, Cluster, newPage, ROOT, signIn, startBrowser, waitFor } from "../tests/harness.js";

/** Long enough for coordinates to settle, and for plots to have a few points. */
const WARM_UP_MS = 30_000;
const SETTLE_MS = 1200;

const sensors = (from, to, parallelism, threshold) => `[sources.readings]
type = "generator"
rate = ${parallelism > 1 ? 30 : 500}
set = { sensor = "'oven-' || cast(n % 3 as text)", temp = "round(180 + n % 3 * 9 + 6 * sin(n / 90.0) + hash(n) % 300 / 100.0, 1)" }
keep = ["ts", "sensor", "temp"]
place = { node = "${from}" }

[operators.smooth]
type = "kalman"
inputs = ["readings"]
key = ["sensor"]
field = "temp"
q = 0.1
r = 3
p0 = 1000
parallelism = ${parallelism}

[operators.hot]
type = "filter"
inputs = ["smooth"]
where = "temp > ${threshold}"

[sinks.alerts]
type = "file"
inputs = ["hot"]
path = "alerts.jsonl"
place = { node = "${to}" }

[sinks.archive]
type = "file"
inputs = ["smooth"]
path = "archive.jsonl"
place = { node = "${to}" }
`;

const IMPORT = `[sources.orders]
type = "file"
path = "orders.jsonl"
schema = { id = "int", total = "float" }

[sinks.clean]
type = "file"
inputs = ["orders"]
path = "clean.jsonl"
`;

const [folder = join(ROOT, "reports/screenshots"), ...asked] = process.argv.slice(2);
const out = resolve(process.env.INIT_CWD ?? ".", folder);
await mkdir(out, { recursive: true });
const browser = await startBrowser();
const SETS = {
  3: () => shootCluster("3", "examples/networks/three-continents.toml", "milan", "virginia", "singapore", 1),
  50: () =>
    shootCluster("50", "examples/scenarios/networks/fifty-nodes.toml", "dublin-0", "virginia-0", "frankfurt-3", 12),
  demo: shootDemo,
};
try {
  for (const set of asked.length ? asked : Object.keys(SETS)) await SETS[set]();
} finally {
  await browser.close();
}

async function shoot(page, name) {
  for (const colorScheme of ["light", "dark"]) {
    await page.emulateMedia({ colorScheme });
    await sleep(150);
    await page.screenshot({ path: join(out, `${name}-${colorScheme}.png`) });
  }
  for (const fault of page.faults.splice(0)) {
    console.error(`${name}: ${fault}`);
    process.exitCode = 1;
  }
}

/** The whole of a page, whose frame would scroll. */
async function visit(page, set, address) {
  await page.goto(`/#/${address}`);
  await sleep(SETTLE_MS);
  await page
    .getByText(/^(Loading|Waiting for a frame)…$/)
    .first()
    .waitFor({ state: "detached" });
  const height = await page.evaluate(() => document.querySelector("main").scrollHeight);
  await page.setViewportSize({ width: 1440, height: address ? Math.min(height, 1500) : 900 });
  await shoot(page, `${set}-${address.replace(/\W+/g, "-") || "cluster"}`);
  await page.setViewportSize({ width: 1440, height: 900 });
}

async function shootCluster(set, network, edge, cloud, spare, parallelism) {
  // Fifty nodes leave a small machine little time for plans.
  const isSmall = set === "3";
  const cluster = await Cluster.start({ file: join(ROOT, network) });
  try {
    await copyFile(join(ROOT, "examples/data/crossing.mjpeg"), join(cluster.work, "crossing.mjpeg"));
    await writeFile(
      join(cluster.work, "orders.jsonl"),
      '{"id": 1, "total": 9.5}\n{"id": 2, "total": "free"}\n{"id": 3, "tot\n',
    );
    const gate = (await readFile(join(ROOT, "examples/count-crossings.toml"), "utf8"))
      .replace('"data/crossing.mjpeg"', `"crossing.mjpeg"\nloop = true\nrate = 5\nplace = { node = "${edge}" }`)
      .replace('type = "blobs"', '$&\nkeep = ["frame"]');
    if (isSmall) await cluster.apply("count-crossings", gate);
    await cluster.apply("import-orders", IMPORT);
    for (const threshold of isSmall ? [200, 198] : [198])
      await cluster.apply("ovens", sensors(edge, cloud, parallelism, threshold));
    for (const [name, role] of [
      ["ada", "admin"],
      ["otto", "operator"],
      ["vera", "viewer"],
    ])
      await cluster.addAccount(name, role);
    await cluster.api("POST", "/v1/tokens", { name: "grafana", role: "viewer" });
    for (const [name, role, text, description] of [
      ["orders", "source", IMPORT.split("\n").slice(1, 4).join("\n"), "The shop's nightly export"],
      ["plant-broker", "source", 'type = "mqtt"\nurl = "mqtt://plant"\ntopic = "ovens/#"', "Every oven's readings"],
      ["archive", "sink", 'type = "file"\npath = "archive.jsonl"', ""],
    ])
      await cluster.api("PUT", `/v1/saved-stages/${name}`, { role, text, description });
    await cluster.api("POST", "/v1/join-tokens", { node: "gateway-7" });
    const { code } = await cluster.api("POST", "/v1/invitations", { name: "gus", role: "operator" });

    const page = await newPage(browser, cluster.url);

    if (isSmall)
      for (const address of ["sign-in", `invitation/${code}`]) {
        await page.goto(`/#/${address}`);
        await page.getByRole("button").waitFor();
        await shoot(page, `${set}-${address.split("/")[0]}`);
      }
    await signIn(page, "ada", "/#/plans");
    await sleep(WARM_UP_MS);
    await page.goto("/#/plans/ovens/instances?stage=hot");
    await page.getByRole("button", { name: "Move", exact: true }).click();
    await page.getByLabel("To node").selectOption((await cluster.nodeOf("ovens", "hot")) === spare ? edge : spare);
    await shoot(page, `${set}-move`);
    await page.getByRole("dialog").getByRole("button", { name: "Move" }).click();
    await page.goto("/#/");
    await page.getByText(/^Done/).waitFor();
    await sleep(SETTLE_MS);
    await shoot(page, `${set}-moved`);
    await page
      .getByRole("button", { name: "Dismiss" })
      .click({ timeout: 1000 })
      .catch(() => {});

    const tabs = (...names) => names.map((name) => `plans/ovens/${name}`);
    const growing = ["", "sites", `nodes/${cloud}`, "plans", ...tabs("plots", "instances", "actions"), "events"];
    const others = [
      ...tabs("records", "events", "logs", "versions"),
      ...["plans/count-crossings/frames", "plans/import-orders/rejected", "operations", "history", "account", "audit"],
      ...["accounts", "invitations", "tokens", "join-tokens"].map((tab) => `access/${tab}`),
      ...["library", "editor/ovens"],
    ];
    for (const address of isSmall ? [...growing, ...others] : growing) await visit(page, set, address);
    if (isSmall) {
      await page.getByText("The plan is valid").waitFor();
      await page.getByRole("button", { name: "operator hot" }).click();
      await page.getByRole("button", { name: "Add a rule" }).click();
      await page.getByLabel("Field", { exact: true }).last().fill("sensor");
      await page.getByLabel("Operator", { exact: true }).last().selectOption("NOT LIKE");
      await page.getByLabel("Value", { exact: true }).last().fill("test%");
      await page.getByText("The plan is valid").waitFor();
      await shoot(page, `${set}-editor-rules`);
    }

    await visit(page, set, "");
    await cluster.stop();
    await page.getByText("The coordinator is unreachable").waitFor();
    await shoot(page, `${set}-unreachable`);
    await page.context().close();
  } finally {
    await cluster.stop();
  }
}

async function shootDemo() {
  const demo = spawn(BINARY, ["demo", "--keep"], { stdio: ["ignore", "pipe", "inherit"] });
  let told = "";
  demo.stdout.on("data", (text) => (told += text));
  const tells = (words) => waitFor(words, () => words.exec(told)?.[0], 120_000);
  try {
    const link = await tells(/http:\S+(?=\n)/);
    const page = await newPage(browser, new URL(link).origin, { reducedMotion: "no-preference" });
    await page.goto(link);
    for (const [name, words, afterMs] of [
      ["move", /1\. A move/, 0],
      ["reaction", /by itself/, 2500],
      ["cut-off", /misses it/, 9000],
    ]) {
      await tells(words);
      await sleep(afterMs);
      await shoot(page, `demo-${name}`);
    }
    await visit(page, "demo", "plans/factories/instances");
    await page.goto("/#/");
    await tells(/from its checkpoint/);
    await sleep(2500);
    await shoot(page, "demo-killed");
    await tells(/stays up/);
    for (const address of ["harbour/frames", "factories/plots", "factories/actions", "factories/records?stage=smooth"])
      await visit(page, "demo", `plans/${address}`);
    await page.context().close();
  } finally {
    if (demo.exitCode === null && demo.kill("SIGINT")) await once(demo, "exit");
  }
}
