// examples/platform, as a learner and a tutor use it.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { after, before, test } from "node:test";
import type { Browser, Page } from "playwright-core";
import { launch, newPage, says, screenText, shows, terminalOf } from "./browser";
import { eventually, Program, ROOT, Server, TOKEN } from "./server";

const server = new Server();
let browser: Browser;

before(async () => {
  // A stop that waited for the terminal would outlast the test.
  await server.start({ TIDEPOOL_SHUTDOWN_GRACE: "1h" });
  browser = await launch();
});

after(async () => {
  await browser?.close();
  await server.stop();
});

async function visit(context: { after(work: () => unknown): void }, environment = "0") {
  const variables = { TIDEPOOL_TOKEN: TOKEN, TIDEPOOL_URL: server.url, TERMINAL_URL: server.socketsUrl, PORT: "0" };
  const args = ["examples/platform/server.mjs"];
  const platform = new Program(process.execPath, args, ROOT, { ...variables, TIDEPOOL_ENVIRONMENT: environment });
  const { page, faults } = await newPage(browser);
  context.after(() => Promise.all([platform.stop(), page.close()]));
  await page.goto(await platform.printed(/http:\S+/));
  return { page, faults, platform };
}

const press = (page: Page, name: string) => page.getByRole("button", { name }).click();
const editorOf = (page: Page) => page.getByLabel("Your program");
const leases = async () =>
  (await server.call("GET", "runners")).runners.filter(({ state }: { state: string }) => state === "leased");

async function type(page: Page, line: string) {
  await terminalOf(page).click();
  await page.keyboard.type(`${line}\n`);
}

const ADDER = 'total = 0\nwhile True:\n    total += int(input("> "))\n    print("total", total)\n';

test("a learner runs, checks, serves, downloads and leaves, and finds the files again", async (context) => {
  const { page, faults, platform } = await visit(context);
  const traffic: Promise<string>[] = [];
  page.on("response", (answer) => answer.request().method() === "POST" && traffic.push(answer.text()));
  await press(page, "Run");
  await shows(page, /Name\?/);
  await type(page, "Grace");
  await shows(page, /Hello, Grace/);
  await press(page, "Check");
  await page.getByText("Well done!").waitFor();

  // The starter files are the learner's, and a traceback comes after what was printed.
  const code = 'open("index.html", "a").write("<p>Mine</p>")\nprint("before")\n1 / 0\n';
  await editorOf(page).fill(code);
  await press(page, "Run");
  await shows(page, /^before\nTraceback.*ZeroDivisionError/s);
  await press(page, "Show my page");
  await page.frameLocator("iframe").getByText("Mine").waitFor();
  const [download] = await Promise.all([page.waitForEvent("download"), page.getByText("Download my files").click()]);
  assert.equal(execFileSync("tar", ["-xOf", await download.path(), "main.py"], { encoding: "utf8" }), code);
  assert.equal((await leases())[0].metadata.course, "example");

  await press(page, "Leave");
  await page.getByText("Your files are kept").waitFor();
  assert.deepEqual(await leases(), []);
  const received = (await Promise.all(traffic)).join();
  assert(received.includes("executionID=") && !received.includes(TOKEN));
  await page.reload();
  await eventually(async () => assert.equal(await editorOf(page).inputValue(), code));
  assert.deepEqual(faults, []);
  await platform.stop();
  assert.deepEqual(await leases(), []);
});

test("a program goes on over a reload, SIGTERM and kill -9, and a tutor sees it but cannot type", async (context) => {
  const { page, faults } = await visit(context);
  // It also asks where the cursor is. A second answer, after the reload, would be no number.
  const question = `import subprocess\nsubprocess.run(["bash", "-c", "read -sdR -p '\\033[6n'"])\n`;
  await editorOf(page).fill(question + ADDER);
  await press(page, "Run");
  await shows(page, />/);
  await type(page, "1");
  await shows(page, /total 1\n/);

  const tutor = (await newPage(browser)).page;
  context.after(() => tutor.close());
  await tutor.goto(await page.getByText("Link for a tutor").evaluate((link: HTMLAnchorElement) => link.href));
  await says(tutor, "Watching");
  await shows(tutor, /total 1\n/);
  await type(tutor, "5000");

  await page.reload();
  await shows(page, /total 1\n/);
  await type(page, "10");
  await shows(page, /total 11\n/);
  for (const [signal, total] of [["SIGTERM", 111] as const, ["SIGKILL", 211] as const]) {
    await server.restart(signal, async () => {
      await says(page, "Reconnecting");
      await type(page, "100");
    });
    for (const viewer of [page, tutor]) await shows(viewer, new RegExp(`total ${total}\n`));
  }
  const whole = "> 1\ntotal 1\n> 10\ntotal 11\n> 100\ntotal 111\n> 100\ntotal 211\n>";
  for (const viewer of [page, tutor]) await eventually(async () => assert.equal(await screenText(viewer), whole));
  await press(page, "Stop");
  await says(page, "SIGKILL");
  assert.deepEqual(faults, []);
});

test("a refusal is shown in Tidepool's words", async (context) => {
  const { page } = await visit(context, "99");
  await page.getByText(/environment/).waitFor();
});
