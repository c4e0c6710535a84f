// Makes vendor/ from the pinned packages. The result is committed, so that `cargo build` needs no Node.js.
import { copyFile, mkdir, readdir, readFile, rm, writeFile } from "node:fs/promises";
import { build } from "esbuild";

const ICONS =
  `activity arrow-left arrow-right arrow-right-left ban bookmark box check chevron-down chevron-right circle-alert
  circle-check code copy database download earth external-link eye funnel gauge history image info key-round layers library
  link list list-checks loader-circle log-in log-out maximize minus monitor moon pause pencil play plus redo-2 refresh-cw
  save scaling scroll-text search server shield sun trash-2 triangle-alert undo-2 unplug upload user users workflow x`.split(
    /\s+/,
  );

/** Each module's text, which is also its type declaration. */
const MODULES = {
  preact: `export * from "preact";\nexport * from "preact/hooks";\nexport { default as htm } from "htm";\n`,
  uplot: `export { default } from "uplot";\n`,
  dagre: `export * from "@dagrejs/dagre";\n`,
  d3: `export { select } from "d3-selection";\nexport { zoom, zoomIdentity, zoomTransform } from "d3-zoom";\n`,
  toml: `export * from "smol-toml";\n`,
};

process.chdir(new URL("..", import.meta.url).pathname);
await rm("vendor", { recursive: true, force: true });
await mkdir("vendor");

const packages = new Set(["@fontsource-variable/inter", "lucide-static", "@dagrejs/graphlib"]);
for (const [name, contents] of Object.entries(MODULES)) {
  const { metafile } = await build({
    stdin: { contents, resolveDir: "." },
    outfile: `vendor/${name}.js`,
    bundle: true,
    minify: true,
    format: "esm",
    target: "es2022",
    legalComments: "none",
    metafile: true,
  });
  await writeFile(`vendor/${name}.d.ts`, contents);
  for (const input of Object.keys(metafile.inputs)) {
    const owner = /^node_modules\/((?:@[^/]+\/)?[^/]+)/.exec(input);
    if (owner) packages.add(owner[1]);
  }
}

const shapes = JSON.parse(await readFile("node_modules/lucide-static/icon-nodes.json", "utf8"));
const unknown = ICONS.filter((name) => !shapes[name]);
if (unknown.length) throw new Error(`Lucide has no icon named ${unknown.join(", ")}`);
await writeFile(
  "vendor/icons.js",
  `export default ${JSON.stringify(Object.fromEntries(ICONS.map((name) => [name, shapes[name]])))};\n`,
);
await writeFile(
  "vendor/icons.d.ts",
  "declare const icons: Record<string, [string, Record<string, string>][]>;\nexport default icons;\n",
);
await copyFile("node_modules/uplot/dist/uPlot.min.css", "vendor/uplot.css");
await copyFile("node_modules/@fontsource-variable/inter/files/inter-latin-wght-normal.woff2", "vendor/inter.woff2");

const licences = [];
for (const name of [...packages].sort()) {
  const folder = `node_modules/${name}`;
  const { version } = JSON.parse(await readFile(`${folder}/package.json`, "utf8"));
  const file = (await readdir(folder)).find((entry) => /^licen[cs]e/i.test(entry));
  if (!file) throw new Error(`${name} has no licence file`);
  licences.push(`==== ${name} ${version} ====\n\n${(await readFile(`${folder}/${file}`, "utf8")).trim()}\n`);
}
await writeFile("vendor/LICENSES.txt", licences.join("\n"));
