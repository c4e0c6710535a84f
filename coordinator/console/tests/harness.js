// What the browser tests share: a cluster of real processes, and Chromium.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { chromium } from "playwright-core";

/** Only a broken test waits this long. */
const PATIENCE_MS = 60_000;

export const ROOT = fileURLToPath(new URL("../../..", import.meta.url));
export const BINARY =
  process.env.GARUA_TEST_BINARY ?? join(process.env.CARGO_TARGET_DIR ?? join(ROOT, "target"), "debug/garua");
export const PASSWORD = "correct horse battery";

/** The nodes `a`, `b` and `c`, each at a site of its name. */
const THREE_NODES = `default_link = { round_trip = "4ms" }\nsites = { a = {}, b = {}, c = {} }\n`;

/** Asks until the answer is truthy, and gives that. */
export async function waitFor(what, condition, patienceMs = PATIENCE_MS) {
  for (const started = Date.now(); Date.now() - started < patienceMs; await sleep(50)) {
    const value = await condition();
    if (value) return value;
  }
  throw new Error(`gave up waiting for ${what}`);
}

export class Cluster {
  /** Runs `garua testbed up` on a network's text, or on its `file`. */
  static async start({ network = THREE_NODES, file, flags = [] } = {}) {
    const folder = await mkdtemp(join(tmpdir(), "garua-console-"));
    if (!file) await writeFile(join(folder, "network.toml"), network);
    const child = spawn(BINARY, ["testbed", "up", file ?? "network.toml", "--dir", "cluster", ...flags], {
      cwd: folder,
      stdio: ["ignore", "ignore", "pipe"],
    });
    process.on("exit", () => child.kill());
    let log = "";
    child.stderr.on("data", (text) => (log += text));
    await once(child, "spawn");
    const isUp = () => {
      assert.equal(child.exitCode, null, log);
      return existsSync(join(folder, "cluster/api.url"));
    };
    await waitFor("the cluster", isUp, 3 * PATIENCE_MS);
    const stop = async () => {
      if (child.exitCode === null && child.kill()) await once(child, "exit");
      await rm(folder, { recursive: true, force: true });
    };
    return Object.assign(await Cluster.at(join(folder, "cluster")), { stop });
  }

  /** The cluster that runs in a testbed's folder. Relative paths in its plans start at `work`. */
  static async at(folder) {
    const read = async (name) => (await readFile(join(folder, name), "utf8")).trim();
    return Object.assign(new Cluster(), {
      url: await read("api.url"),
      token: await read("admin.token"),
      work: join(folder, "work"),
    });
  }

  /** Calls the API with the admin token, and fails if that is refused. A string as the body is a plan's TOML. */
  async api(method, path, body, headers = {}) {
    const isPlan = typeof body === "string";
    const response = await fetch(this.url + path, {
      method,
      headers: {
        Authorization: `Bearer ${this.token}`,
        "Content-Type": isPlan ? "application/toml" : "application/json",
        ...headers,
      },
      body: isPlan ? body : JSON.stringify(body),
    });
    const text = await response.text();
    assert.ok(response.ok, `${method} ${path}: ${response.status} ${text}`);
    return text ? JSON.parse(text) : null;
  }

  apply(name, toml) {
    return this.api("PUT", `/v1/plans/${name}`, toml);
  }

  /** Its password is `PASSWORD`. */
  addAccount(name, role) {
    return this.api("POST", "/v1/accounts", { name, role, password: PASSWORD });
  }

  /** The node of an instance. */
  async nodeOf(plan, stage, index = 0) {
    const { instances } = await this.api("GET", `/v1/plans/${plan}`);
    return instances.find((instance) => instance.stage === stage && instance.index === index)?.node;
  }
}

export function startBrowser() {
  const onPath = ["chromium", "chromium-browser"].flatMap((name) =>
    process.env.PATH.split(delimiter).map((folder) => join(folder, name)),
  );
  const executablePath = process.env.GARUA_TEST_CHROMIUM ?? onPath.find((path) => existsSync(path));
  assert.ok(executablePath, "install chromium, or name its binary in GARUA_TEST_CHROMIUM");
  return chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
}

/**
 * A page in a browser profile of its own, whose `goto` takes addresses such as "/#/plans".
 * `page.faults` gathers exceptions, errors in the log, breaches of the content security policy, requests to other hosts,
 * and failed requests. Those that the API refuses with a 4xx are in `page.refusals` instead.
 */
export async function newPage(browser, url, options = {}) {
  const context = await browser.newContext({
    baseURL: url,
    viewport: { width: 1440, height: 900 },
    reducedMotion: "reduce",
    ...options,
  });
  context.setDefaultTimeout(PATIENCE_MS);
  const page = Object.assign(await context.newPage(), { faults: [], refusals: [] });
  await context.addInitScript(() =>
    addEventListener("securitypolicyviolation", (event) => console.error(`the policy blocked ${event.blockedURI}`)),
  );
  page.on("pageerror", (error) => page.faults.push(error.stack || error.message));
  page.on("console", (message) => {
    if (message.type() === "error" && !message.text().startsWith("Failed to load resource"))
      page.faults.push(message.text());
  });
  page.on(
    "request",
    (request) =>
      request
        .url()
        .replace(/^blob:/, "")
        .startsWith(url) || page.faults.push(`a request to ${request.url()}`),
  );
  page.on("response", (response) => {
    const [status, path] = [response.status(), new URL(response.url()).pathname];
    if (status >= 400)
      (status < 500 && /^\/(v1|auth)\//.test(path) ? page.refusals : page.faults).push(`${status} ${path}`);
  });
  return page;
}

/** A page for one test, which fails if the page has had a fault by its end. */
export async function openPage(test, browser, url, options) {
  const page = await newPage(browser, url, options);
  test.after(async () => {
    await page.context().close();
    assert.deepEqual(page.faults, []);
  });
  return page;
}

/** Signs in through the form, and ends at `address`. */
export async function signIn(page, name, address = "/#/") {
  await page.goto(address);
  await page.getByLabel("Name").fill(name);
  await page.getByLabel("Password").fill(PASSWORD);
  await page.getByRole("button", { name: "Sign in" }).click();
  await page.getByRole("button", { name: "Sign out" }).waitFor();
}
