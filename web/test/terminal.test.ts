// The embeddable terminal, on a page of another origin, against the sockets-only listener.

import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { after, afterEach, before, beforeEach, test } from "node:test";
import type { Browser, Page } from "playwright-core";
import type { TidepoolTerminal } from "../src/terminal/element";
import { launch, newPage, open, says, screenText, serveEmbedding, shows, terminalOf } from "./browser";
import { BadNetwork } from "./network";
import { eventually, Server } from "./server";

declare const seen: { events: string[]; output: string; exit: Record<string, unknown> };

const server = new Server();
let browser: Browser;
let site: Awaited<ReturnType<typeof serveEmbedding>>;
let page: Page;
let faults: string[];
let runner: string;
let network: BadNetwork;

before(async () => {
  await server.start();
  site = await serveEmbedding(server);
  browser = await launch();
  ({ page, faults } = await newPage(browser, { permissions: ["clipboard-read", "clipboard-write"] }));
  runner = await server.claim();
});

after(async () => {
  site?.close();
  await browser?.close();
  await server.stop();
});

beforeEach(async () => {
  network = new BadNetwork();
  await page.goto(site.url);
  await page.evaluate(() => {
    Object.assign(window, { seen: { events: [], output: "" } });
    for (const name of ["start", "reconnecting", "resume", "exit", "error"]) {
      document.addEventListener(`tidepool-${name}`, () => seen.events.push(name));
    }
    document.body.addEventListener("tidepool-exit", ({ detail }) => Object.assign(seen, { exit: detail }));
    document.body.addEventListener("tidepool-output", ({ detail }) => {
      seen.output += new TextDecoder().decode(detail.data);
    });
  });
});

afterEach(() => {
  network.close();
  assert.deepEqual(faults.splice(0), []);
});

async function ticket(command: string, options = {}): Promise<string> {
  return (await server.call("POST", `runners/${runner}/execute`, { command, ...options })).websocketUrl;
}

const run = async (command: string, options = {}) => open(page, await network.route(await ticket(command, options)));
const events = () => page.evaluate(() => seen.events);
const type = async (line: string) => {
  await page.keyboard.type(line);
  await page.keyboard.press("Enter");
};
const nothingRuns = () =>
  eventually(async () => assert.equal((await server.call("GET", `runners/${runner}`)).runningExecutions, 0));

/** Numbered lines, so that a lost or repeated piece changes the hash. */
function lines(bytes: number) {
  const text = Array.from({ length: bytes / 100 }, (_, n) => `${String(n).padEnd(97, ".")}é\n`).join("");
  return { text, hash: new RegExp(createHash("sha256").update(text).digest("hex")) };
}

async function paste(text: string) {
  await page.evaluate((text) => navigator.clipboard.writeText(text), text);
  await page.keyboard.press("Control+V");
}

test("a learner answers Python's input(), and sees how the program ended", async () => {
  await run(`python3 -c 'print("Hello,", input("Name? ")); exit(3)'`);
  await shows(page, /Name\?/);
  await page.keyboard.type("Adx");
  await page.keyboard.press("Backspace");
  await type("a");
  await says(page, "Exited with code 3");
  assert.equal(await screenText(page), "Name? Ada\nHello, Ada");
  assert.deepEqual(await events(), ["start", "exit"]);
  const exit = await page.evaluate(() => seen.exit);
  assert.deepEqual([exit.reason, exit.exitCode], ["exited", 3]);
  assert.match(await terminalOf(page).getByRole("status").innerText(), /CPU .* MiB/);
});

test("Ctrl-C interrupts the program", async () => {
  await run(`python3 -c 'import time; print("asleep"); time.sleep(600)'`);
  await shows(page, /asleep/);
  await page.keyboard.press("Control+C");
  await shows(page, /^KeyboardInterrupt/m);
  await eventually(async () => assert.equal((await page.evaluate(() => seen.exit)).exitCode, 130));
});

test("Ctrl-C gets through a flood of output", async () => {
  await run("yes");
  await page.waitForFunction(() => seen.output.length > 1_500_000);
  await page.keyboard.press("Control+C");
  await says(page, "Ended by SIGINT");
});

test("Ctrl-C gets past input that the program does not read", async () => {
  await run("echo deaf; sleep 600");
  await shows(page, /deaf/);
  await paste(lines(2_000_000).text);
  await shows(page, /\.é/);
  await page.keyboard.press("Control+C");
  await says(page, "Ended by SIGINT");
});

test("the terminal fits its box, and the program learns each size", async () => {
  const size = () => terminalOf(page).evaluate(({ rows, cols }: TidepoolTerminal) => `${rows} ${cols}`);
  await run("read; trap 'stty size' WINCH; stty size; while sleep 0.1; do :; done");
  await type("");
  const before = await size();
  await shows(page, new RegExp(`${before}$`));
  await terminalOf(page).evaluate(({ style }) => Object.assign(style, { width: "420px", height: "200px" }) && null);
  await eventually(async () => assert.notEqual(await size(), before));
  await shows(page, new RegExp(`${await size()}$`));
  const box = await page.locator(".xterm-screen").boundingBox();
  assert(box && box.width <= 420 && box.width > 370 && box.height <= 170 && box.height > 130, JSON.stringify(box));
});

test("a paste of 100 kB arrives whole", async () => {
  const { text, hash } = lines(100_000);
  await run("echo ready; head -c 100000 | sha256sum");
  await shows(page, /ready/);
  await paste(text);
  await shows(page, hash);
});

test("output resumes after each cut, with no byte lost or repeated", async () => {
  network.cutAfter.down = 300_001;
  await run("seq 200000");
  await says(page, "Exited with code 0");
  const expected = Array.from({ length: 200_000 }, (_, n) => `${n + 1}\r\n`).join("");
  assert((await page.evaluate(() => seen.output)) === expected, "the output differs");
  assert(expected.replaceAll("\r", "").endsWith(`\n${await screenText(page)}\n`), "the screen differs");
  assert((await events()).filter((name) => name === "resume").length >= 3);
});

test("input resumes after each cut, with no byte lost or repeated", async () => {
  const { text, hash } = lines(600_000);
  network.cutAfter.up = 150_001;
  await run("sha256sum", { tty: false });
  await terminalOf(page).evaluate((terminal: TidepoolTerminal, text) => {
    terminal.send(text);
    terminal.endInput();
  }, text);
  await shows(page, hash);
  assert((await events()).includes("resume"));
});

test("what is typed while the network is away arrives when it is back", async () => {
  await run("echo ready; read line; echo got $line");
  await shows(page, /ready/);
  network.reachable = false;
  network.cut();
  await says(page, "Reconnecting");
  await type("offline");
  network.reachable = true;
  await says(page, "Exited with code 0");
  assert.equal(await screenText(page), "ready\noffline\ngot offline");
  assert.deepEqual(await events(), ["start", "reconnecting", "resume", "exit"]);
});

test("a connection that dies in silence is noticed and replaced", async () => {
  await run("echo ready; read line; echo got $line");
  await shows(page, /ready/);
  network.mute();
  await type("lost");
  await says(page, "Exited with code 0");
  assert.equal(await screenText(page), "ready\nlost\ngot lost");
});

test("the status names a time limit, a signal and a runner that is gone", async () => {
  await run("sleep 600", { timeLimit: 0.2 });
  await says(page, "Stopped at the time limit");
  await open(page, await ticket("kill -SEGV $$"));
  await says(page, "Ended by SIGSEGV");
  const doomed = await server.claim();
  await open(page, (await server.call("POST", `runners/${doomed}/execute`, { command: "sleep 600" })).websocketUrl);
  await says(page, "Running");
  await server.call("DELETE", `runners/${doomed}`);
  await says(page, "The runner is gone");
});

test("a used ticket and a malformed address each give an error", async () => {
  const url = await ticket("true");
  await terminalOf(page).evaluate((terminal, url) => terminal.setAttribute("websocketUrl", url), url);
  await says(page, "Exited with code 0");
  await open(page, "nonsense");
  await says(page, "not a ws(s):// address");
  await open(page, url);
  await says(page, "used or expired");
  assert.deepEqual(await events(), ["start", "exit", "error", "error"]);
});

test("moving the element keeps its program, and removing it ends the program", async () => {
  await run("cat");
  await says(page, "Running");
  await terminalOf(page).evaluate((terminal: TidepoolTerminal) => {
    document.body.append(terminal);
    terminal.send("moved\n");
  });
  await shows(page, /moved\nmoved/);
  await terminalOf(page).evaluate((terminal) => terminal.remove());
  await nothingRuns();
});

test("stopping during an outage ends the program once the network is back", async () => {
  await run("sleep 600");
  await says(page, "Running");
  network.reachable = false;
  network.cut();
  await says(page, "Reconnecting");
  await terminalOf(page).evaluate((terminal: TidepoolTerminal) => terminal.stop());
  network.reachable = true;
  await nothingRuns();
  assert.deepEqual(await events(), ["start", "reconnecting"]);
});

test("on pipes the element edits lines itself", async () => {
  await terminalOf(page).evaluate((terminal) => terminal.setAttribute("pipes", ""));
  await run("sort", { tty: false });
  await type("b");
  await page.keyboard.type("x");
  await page.keyboard.press("Backspace");
  await type("a");
  await page.keyboard.press("Control+D");
  await says(page, "Exited with code 0");
  assert.equal(await screenText(page), "b\na\na\nb");
});

test("output stays text, and its colours work under a strict policy", async () => {
  await run(String.raw`printf '<img src=x onerror=alert(1)> \033[38;2;255;200;0mgold\033[0m'`);
  const gold = page.getByText("gold", { exact: true });
  await eventually(async () =>
    assert.equal(await gold.evaluate((span) => getComputedStyle(span).color), "rgb(255, 200, 0)"),
  );
  assert.equal(await screenText(page), "<img src=x onerror=alert(1)> gold");
  assert.equal(await page.locator("img").count(), 0);
});

test("the keyboard can leave a running terminal", async () => {
  const focused = () => page.evaluate(() => document.activeElement?.textContent);
  await run("cat");
  await says(page, "Running");
  await page.keyboard.press("Tab");
  assert.equal(await focused(), "");
  await page.keyboard.press("Escape");
  await page.keyboard.press("Tab");
  assert.equal(await focused(), "After");
  await page.keyboard.press("Shift+Tab");
  await page.keyboard.press("Shift+Tab");
  assert.equal(await focused(), "Before");
});

test("the sockets-only listener serves the terminal, packed and cacheable, and no console", async () => {
  const script = await fetch(`${server.socketsUrl}/terminal.js`);
  assert.equal(script.headers.get("content-encoding"), "gzip");
  const plain = await fetch(script.url, { headers: { "accept-encoding": "identity" } });
  assert.equal(plain.headers.get("content-encoding"), null);
  assert((await script.text()) === (await plain.text()));
  const headers = { "if-none-match": script.headers.get("etag") ?? "" };
  assert.equal((await fetch(script.url, { headers })).status, 304);
  assert.match(await (await fetch(`${server.socketsUrl}/licenses.txt`)).text(), /xterm\.js authors/);
  for (const path of ["/", "/assets/console.js"]) assert.equal((await fetch(server.socketsUrl + path)).status, 404);
});
