import assert from "node:assert/strict";
import { test } from "node:test";
import { claimCount, parseClaims, quantile, since } from "../src/console/claims";
import { toDraft, toRequest } from "../src/console/pages/environment-draft";
import { readRemark } from "../src/console/pages/environment-terms";
import { commandOf, withCommand, withFile } from "../src/console/pages/playground-program";
import { parseRoute } from "../src/console/route";
import { Feed } from "../src/terminal/feed";
import { Outbox } from "../src/terminal/outbox";
import { via } from "../src/terminal/protocol";

test("however connections drop, the server gets each byte of input once and in order", () => {
  for (let seed = 1; seed <= 30; seed++) {
    let state = seed;
    const below = (bound: number) => {
      state = (state * 48271) % 2147483647;
      return state % bound;
    };
    const outbox = new Outbox();
    const typed: Buffer[] = [];
    const arrived: Uint8Array[] = [];
    let inFlight: Uint8Array[] = [];
    let received = 0;
    for (let step = 0; step < 200 || outbox.hasUnsent || inFlight.length > 0; step++) {
      if (step < 200 && below(3) === 0) {
        const bytes = Buffer.alloc(below(2) ? 1 : below(200_000), step);
        typed.push(bytes);
        outbox.push(bytes);
      }
      inFlight.push(...outbox.take());
      for (const message of inFlight.splice(0, below(4))) {
        arrived.push(message);
        received += message.length;
      }
      if (below(4) === 0) outbox.acknowledge(received - below(Math.min(received, 16_384) + 1));
      if (below(10) === 0) {
        inFlight = [];
        outbox.rewind(received);
      }
    }
    assert(Buffer.concat(arrived).equals(Buffer.concat(typed)), `seed ${seed}`);
  }
});

test("a socket is reached through the host and prefix that are known to work", () => {
  const wanted = "ws://inner:7201/api/v1/runners/1/websocket?executionID=x";
  const reached = via("https://campus.example/code/api/v1/", wanted);
  assert.equal(reached.href, "wss://campus.example/code/api/v1/runners/1/websocket?executionID=x");
});

test("the plots add up environments, interpolate within a bucket, and survive a restart", () => {
  const histogram = (labels: string, counts: number[]) =>
    ["0.01", "0.02", "+Inf"]
      .map((le, n) => `tidepool_claim_wait_seconds_bucket{${labels},le="${le}"} ${counts[n]}\n`)
      .join("");
  const leased = histogram('environment="0",outcome="leased"', [2, 8, 8]);
  const claims = parseClaims(leased + histogram('environment="1",outcome="refused"', [0, 0, 2]));
  assert.deepEqual([claimCount(claims), claims.failed], [10, 2]);
  assert.deepEqual([quantile(claims, 0.5), quantile(claims, 0.95)], [15, 20]);
  assert.equal(quantile(since(claims, claims), 0.5), undefined);
  assert.equal(claimCount(since(parseClaims(leased), claims)), 2);
  assert.equal(claimCount(since(claims, parseClaims(leased))), 8);
});

test("an error finds its field, also from inside a list or an object, and uses the form's words", () => {
  for (const [message, field, beside] of [
    ["image: dir:/a/maxRunners is not found", "image", "dir:/a/maxRunners is not found"],
    ["warmUp[1].poolSize: must be from 0 to 9", "warmUp", "Warm-up window 2, Runners: must be from 0 to 9"],
    ["placement.gpus does not apply here", "placement", "gpus: does not apply here"],
    ["maxPoolSize: 1 is below prewarmingPoolSize", "maxPoolSize", "1 is below “Warm runners”"],
    ["the backend is unreachable", undefined, "the backend is unreachable"],
  ]) {
    const remark = readRemark(message ?? "");
    assert.deepEqual([remark.field, remark.beside], [field, beside]);
  }
});

test("a command follows its file through a renaming, whatever was typed on the way", () => {
  for (const [file, command, names, expected] of [
    ["main.c", "cc -o main main.c && ./main", ["cc", "", "main", "a b.c"], "cc -o main 'a b.c' && ./main"],
    ["Main.java", "javac Main.java && java -cp . Main", ["Sum.java"], "javac Sum.java && java -cp . Sum"],
    ["a.sh", 'cat "a.sh" aa.sh a.shx;./a.sh', ["$&.sh"], "cat '$&.sh' aa.sh a.shx;./'$&.sh'"],
    ["a b.py", "python3 'a b.py'", ["-c.py"], "python3 ./-c.py"],
  ] as const) {
    const renamed = [...names].reduce(withFile, { file, command, text: "" });
    assert.equal(commandOf(renamed), expected);
    assert.equal(commandOf(withCommand(renamed, command)), command);
  }
});

test("an id from the address cannot steer a request to another route", () => {
  assert.deepEqual(parseRoute("#/problems/week.1%40a?x=1").path, ["problems", "week.1@a"]);
  assert.deepEqual(parseRoute("#/runs/../%2e%2E/a%2Fb%3Fc%25").path, ["runs", "_", "_", "a_b_c_"]);
});

test("skipping a flood keeps every escape sequence, the last lines and each acknowledgement", () => {
  const due: (() => void)[] = [];
  let [shown, acknowledged] = ["", 0];
  const feed = new Feed((text, done) => {
    shown += text;
    due.push(done);
  });
  const flood = Array.from({ length: 30_000 }, (_, n) => `${n}\r\n`).join("");
  for (const text of [flood, "\x1b", "[3", `1m${flood}`]) feed.push(text, () => acknowledged++);
  feed.skipAhead(1000);
  while (due.length > 0) due.shift()?.();
  const last = flood.slice(flood.indexOf("\n29000"));
  assert(shown.includes(`${last}\x1b[31m0\r\n`) && shown.endsWith(last));
  assert(shown.length < flood.length / 4, `${shown.length} characters were shown`);
  assert.equal(acknowledged, 4);
});

test("the environment form leaves out the fields that it does not show, so that the server keeps them", () => {
  const shown = { id: 1, image: "host", prewarmingPoolSize: 1, cpuLimit: 20, memoryLimit: 256, exposedPorts: [] };
  const others = { languages: ["c"], variables: { A: "b" }, mounts: [{ source: "/a", target: "/a" }], setup: "true" };
  const sent = toRequest(toDraft({ ...shown, networkAccess: false, ...others }));
  for (const field of Object.keys(others)) assert.ok(!(field in sent), field);
});
