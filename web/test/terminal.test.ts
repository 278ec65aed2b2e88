// The embeddable terminal, on a page of another origin, against the sockets-only listener, in two browsers.

import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { after, afterEach, before, beforeEach, describe, test } from "node:test";
import type { Browser, BrowserContextOptions, Page } from "playwright-core";
import type { TidepoolTerminal } from "../src/terminal/element";
import { via } from "../src/terminal/protocol";
import { launch, newPage, open, says, screenText, serveEmbedding, shows, terminalOf } from "./browser";
import { launchFirefox } from "./firefox";
import { BadNetwork } from "./network";
import { eventually, Server } from "./server";

declare const seen: { events: string[]; output: string; exit: Record<string, unknown> };

const server = new Server();
await server.start();
const site = await serveEmbedding(server);

after(async () => {
  site.close();
  await server.stop();
});

/** Numbered lines, so that a lost or repeated piece changes the hash. */
function lines(bytes: number) {
  const text = Array.from({ length: bytes / 100 }, (_, n) => `${String(n).padEnd(97, ".")}é\n`).join("");
  return { text, hash: new RegExp(createHash("sha256").update(text).digest("hex")) };
}

/** The number in the first row that is in view. */
const topLine = async (page: Page) => Number(await page.locator(".xterm-rows > div").first().textContent());

function testIn(launchBrowser: () => Promise<Browser>, options?: BrowserContextOptions) {
  let browser: Browser;
  let page: Page;
  let faults: string[];
  let runner: string;
  let network: BadNetwork;

  before(async () => {
    browser = await launchBrowser();
    ({ page, faults } = await newPage(browser, options));
    runner = await server.claim();
  });

  after(() => browser?.close());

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

  test("a connection that drops before its first message loses nothing", async () => {
    network.answersToLose = 1;
    await run("echo started; read line; echo got $line");
    await shows(page, /started/);
    await type("on");
    await says(page, "Exited with code 0");
    assert.equal(await screenText(page), "started\non\ngot on");
    assert.deepEqual(await events(), ["start", "exit"]);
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

  test("a program that ended during an outage is reported as soon as the server answers", async () => {
    const outage = async (meanwhile: () => Promise<unknown>) => {
      await says(page, "Running");
      network.reachable = false;
      network.cut();
      await says(page, "Reconnecting");
      await meanwhile();
      network.reachable = true;
    };
    // Another connection takes the program over and ends it, so the server has nothing left to resume.
    const { websocketUrl } = await server.call("POST", `runners/${runner}/execute`, { command: "cat" });
    const resumeUrl = page.evaluate(
      () =>
        new Promise<string>((resolve) => {
          const parse = JSON.parse;
          JSON.parse = (text) => {
            const message = parse(text);
            if (message?.resumeUrl) resolve(message.resumeUrl);
            return message;
          };
        }),
    );
    await open(page, await network.route(websocketUrl));
    await outage(async () => {
      const takeOver = (url: string) =>
        new Promise((resolve) => {
          const socket = new WebSocket(url, "tidepool.v1");
          socket.onmessage = () => socket.close(1000);
          socket.onclose = resolve;
        });
      await page.evaluate(takeOver, via(websocketUrl, await resumeUrl).href);
      await nothingRuns();
    });
    await says(page, "The program ended while the connection was lost");

    network.close();
    network = new BadNetwork();
    const doomed = await server.claim();
    const execution = await server.call("POST", `runners/${doomed}/execute`, { command: "cat" });
    await open(page, await network.route(execution.websocketUrl));
    await outage(() => server.call("DELETE", `runners/${doomed}`));
    await eventually(async () =>
      assert.match(await terminalOf(page).getByRole("status").innerText(), /lease has ended|is gone/),
    );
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

  test("on pipes Backspace takes back one whole character, however wide, also across a wrapped line", async () => {
    await terminalOf(page).evaluate((terminal) => terminal.setAttribute("pipes", ""));
    await run("echo -n '> '; read line; echo \"[$line]\"", { tty: false });
    await shows(page, />/);
    const cols = await terminalOf(page).evaluate((terminal: TidepoolTerminal) => terminal.cols);
    // The first wide character finds one cell left in its row.
    const kept = "x".repeat(cols - 4);
    const erased = ["y", "漢", "😀", "\t", "e\u0301", "🇩🇪", "👩‍💻", "❤️", "\t", "\t"];
    await paste(kept + erased.join(""));
    await shows(page, /❤️/);
    for (const _ of erased) await page.keyboard.press("Backspace");
    await type("!");
    await says(page, "Exited with code 0");
    assert.equal(await screenText(page), `> ${kept}!\n[${kept}!]`);
  });

  test("an emoji takes two cells", async () => {
    const emoji = ["😀", "🫠", "❤️", "👍🏽", "👩‍💻", "🇩🇪", "漢"];
    // The program asks the terminal where its cursor is. It asks on stdout, since stderr could overtake the emoji.
    const column = String.raw`printf '\e[6n'; IFS=';' read -s -d R _ column; echo " $column"`;
    await run(`stty -echo; for each in ${emoji.join(" ")}; do echo -n $each; ${column}; done`);
    await says(page, "Exited with code 0");
    assert.equal(await screenText(page), emoji.map((each) => `${each} 3`).join("\n"));
  });

  test("the keyboard reaches the scrollback, while the program runs and after its end", async () => {
    await run("seq 500; read");
    await shows(page, /500/);
    const bottom = await eventually(async () => {
      assert.ok((await topLine(page)) > 450);
      return topLine(page);
    });
    await page.keyboard.press("Shift+PageUp");
    await eventually(async () => assert.ok((await topLine(page)) < bottom - 10));
    await type("");
    await says(page, "Exited with code 0");
    const rows = await terminalOf(page).evaluate((terminal: TidepoolTerminal) => terminal.rows);
    for (const [key, line] of Object.entries({
      Home: 1,
      PageDown: rows,
      ArrowDown: rows + 1,
      PageUp: 2,
      End: 503 - rows,
    })) {
      await page.keyboard.press(key);
      await eventually(async () => assert.equal(await topLine(page), line, key));
    }
  });

  test("a narrow screen has buttons for Ctrl-C and the other keys that a phone lacks", async (context) => {
    const key = (name: string) => page.getByRole("button", { name });
    assert.equal(await key("Ctrl-C").count(), 0);
    context.after(() => page.setViewportSize({ width: 1280, height: 800 }));
    await page.setViewportSize({ width: 360, height: 640 });
    await run("echo ready; cat -A; sleep 600");
    await shows(page, /ready/);
    for (const name of ["Up", "Tab"]) await key(name).click();
    await type("typed");
    await shows(page, /\^\[\[A\^Ityped\$/);
    await key("Ctrl-C").click();
    await says(page, "Ended by SIGINT");
    assert.ok(await key("Ctrl-C").isDisabled());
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
}

// Much of the time is spent waiting for timeouts, so the browsers run side by side.
describe("the terminal", { concurrency: true }, () => {
  describe("in Chromium", { concurrency: false }, () =>
    testIn(launch, { permissions: ["clipboard-read", "clipboard-write"] }),
  );
  describe("in Firefox", { concurrency: false }, () => testIn(launchFirefox));
});

// Playwright can drag a finger only through Chromium's own protocol.
test("on a touch screen a finger reaches the scrollback, and a tap sends Ctrl-C", async (context) => {
  const browser = await launch();
  context.after(() => browser.close());
  const { page } = await newPage(browser, { hasTouch: true, viewport: { width: 800, height: 600 } });
  await page.goto(site.url);
  const { websocketUrl } = await server.call("POST", `runners/${await server.claim()}/execute`, {
    command: "seq 500; sleep 600",
  });
  await open(page, websocketUrl);
  await shows(page, /500/);
  const device = await page.context().newCDPSession(page);
  const drag = async (from: number, to: number) => {
    await device.send("Input.dispatchTouchEvent", { type: "touchStart", touchPoints: [{ x: 20, y: from }] });
    for (let step = 1; step <= 8; step++) {
      const touchPoints = [{ x: 20, y: from + ((to - from) * step) / 8 }];
      await device.send("Input.dispatchTouchEvent", { type: "touchMove", touchPoints });
    }
    await device.send("Input.dispatchTouchEvent", { type: "touchEnd", touchPoints: [] });
  };
  await page.getByRole("button", { name: "Ctrl-C" }).tap();
  await says(page, "Ended by SIGINT");
  const bottom = 502 - (await terminalOf(page).evaluate((terminal: TidepoolTerminal) => terminal.rows));
  await drag(60, 300);
  await eventually(async () => assert.ok((await topLine(page)) <= bottom - 10));
  await eventually(async () => {
    await drag(300, 60);
    assert.equal(await topLine(page), bottom);
  });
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
