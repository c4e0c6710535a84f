// The parts of the console that need no browser.
import assert from "node:assert/strict";
import { test } from "node:test";
import { parseJson, writeJson } from "../src/json.js";
import { Cartographer, overlap } from "../src/map/layout.js";
import { writtenPerSecond } from "../src/totals.js";

const ROOM = { width: 880, height: 600 };

function seeded(seed) {
  return () => (seed = (seed * 48271) % 2147483647) / 2147483647;
}

function node(name, site, ...point) {
  return { name, site, coordinate: { point_ms: [...point, ...Array(8 - point.length).fill(0)], height_ms: 1 } };
}

test("JSON keeps every 64-bit integer, and leaves all else as it is", () => {
  const text = String.raw`{"a":[9007199254740993,-9223372036854775808,9007199254740991],"12345678901234567890":"\" 12345678901234567890\\","f":0.1234567890123456,"e":1e+21}`;
  const value = parseJson(text);
  assert.deepEqual(value, {
    a: [9007199254740993n, -9223372036854775808n, 9007199254740991],
    "12345678901234567890": '" 12345678901234567890\\',
    f: 0.1234567890123456,
    e: 1e21,
  });
  assert.equal(writeJson(value), text);
  assert.equal(parseJson("18446744073709551615"), 18446744073709551615n);
});

test("a record that a site hands to the core counts as written once", () => {
  const sink = (stage, site, perSecond) => ({ stage, site, latency_ms: {}, load: { records_in_per_s: perSecond } });
  const instances = [sink("to-core", "milan", 5), sink("log", "milan", 2), sink("out", undefined, 5)];
  assert.equal(writtenPerSecond({ instances }), 7);
});

test("no two sites overlap on the map, and all are on it", () => {
  for (let seed = 1; seed <= 40; seed++) {
    const random = seeded(seed * 7919);
    const sites = 1 + Math.floor(random() * 60);
    const nodes = Array.from({ length: sites + Math.floor(random() * 40) }, (_, index) => ({
      ...node(
        `${"n".repeat(random() * 30)}${index}`,
        `site-${index % sites}`,
        ...Array.from({ length: 8 }, () => Math.floor(random() * 2) * (seed % 4) * 50),
      ),
      ...(random() < 0.1 && { coordinate: null }),
    }));
    const { sites: boxes, world } = new Cartographer().layOut(nodes, ROOM);
    assert.equal(boxes.flatMap(({ members }) => members).length, nodes.length);
    for (const box of boxes) {
      assert.ok(
        box.x >= box.width / 2 &&
          box.x + box.width / 2 <= world.width &&
          box.y >= box.height / 2 &&
          box.y + box.height / 2 <= world.height,
        `seed ${seed}`,
      );
      assert.ok(!boxes.some((other) => other !== box && overlap(box, other, 0)), `seed ${seed}`);
    }
  }
});

test("the map draws near sites near, stays still while coordinates wander, and follows a real change", () => {
  const cartographer = new Cartographer();
  const layOut = (dublin, noise) =>
    cartographer.layOut(
      [
        node("dublin", "dublin", ...dublin),
        node("milan", "milan", noise, 0),
        node("lima", "lima", 200, noise),
        node("osaka", "osaka", 0, 0, 250 + noise),
      ],
      ROOM,
    );
  const nearestToDublin = ({ sites: [dublin, ...others] }) => {
    const distance = ({ x, y }) => Math.hypot(x - dublin.x, y - dublin.y);
    return others.toSorted((a, b) => distance(a) - distance(b))[0].name;
  };
  const first = layOut([30, 0], 0);
  assert.equal(nearestToDublin(first), "milan");
  assert.equal(layOut([33, 2], 4), first);
  assert.equal(nearestToDublin(layOut([190, 20], 0)), "lima");
});
