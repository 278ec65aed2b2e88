// The list of runs, and a run's page.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { test } from "node:test";
import type { Locator } from "playwright-core";
import { openConsole, reads } from "./console";
import { eventually, TOKEN } from "./server";
import { grade, MARKUP, PNG, SUM, SUM_PROBLEM } from "./teaching";

const { server, page, visit, heading, button, field, text, confirm, focused, fitsPhone } = await openConsole();

const rows = page.getByRole("region", { name: "Latest runs" }).locator("tbody tr");
const figure = (name: string) => page.getByRole("figure", { name, exact: true });
const mismatchRow = figure("Difference").locator("tr[aria-current]");
const status = async (id: string) => (await server.call("GET", `runs/${id}`)).status;
const submit = async (request: object): Promise<string> =>
  (await server.call("POST", "runs", { executionEnvironmentId: 0, command: "true", ...request })).id;
const open = async (request: object) => {
  const id = await grade(server, request);
  await visit(`runs/${id}`);
  return id;
};

const lists = (...students: string[]) =>
  eventually(async () => assert.deepEqual(await rows.locator(".submitter > :first-child").allInnerTexts(), students));

const cells = (...texts: string[]) =>
  eventually(async () => assert.deepEqual(await mismatchRow.locator("td").allTextContents(), texts));

/** The row lies within the part of the difference that is scrolled into view. */
async function assertMismatchInView() {
  const [row, box] = [await mismatchRow.boundingBox(), await figure("Difference").locator(".lines").boundingBox()];
  assert(row && box && row.y >= box.y && row.y + row.height <= box.y + box.height, JSON.stringify({ row, box }));
}

test("a queued run tells why it waits, and a double click on Pause or Cancel acts once", async () => {
  await visit("runs");
  await heading("No runs yet");
  await button("Pause the queue").dblclick({ delay: 150 });
  await text("The queue is paused");
  assert.equal((await server.call("GET", "queue")).enabled, false);
  const paused = await submit({ key: "pair", command: "sleep 600", timeLimit: 600 });
  await visit(`runs/${paused}`);
  await text("An admin has paused the queue");
  await visit("runs");
  await button("Resume the queue").click();
  await eventually(async () => assert.equal(await status(paused), "running"));

  const early = await submit({ notBefore: "2099-01-01T00:00:00Z" });
  await visit(`runs/${early}`);
  await text(/It may not start before .*209[89]/);
  await button("Cancel").dblclick({ delay: 150 });
  await page.getByRole("dialog", { name: "Cancel this run?" }).waitFor();
  assert.equal(await status(early), "queued");
  await button("Cancel the run").dblclick({ delay: 150 });
  await text("cancelled");
  assert.equal((await server.call("GET", `runs/${early}`)).retriedAs, undefined);

  await visit(`runs/${await submit({ key: "pair" })}`);
  await page.getByRole("status").filter({ hasText: "Runs with one key go one at a time" }).getByTitle(paused).click();
  await heading(`Run ${paused.slice(-8)}`);
  await confirm("Cancel", "Cancel the run");
  await text("cancelled");
  await focused(/Retry|Erase/);
});

test("a run that gets no runner says so", async () => {
  await server.call("PUT", "execution-environments/2", { image: "host", maxRunners: 1, prewarmingPoolSize: 0 });
  await server.claim(2);
  const id = await submit({ executionEnvironmentId: 2 });
  await visit(`runs/${id}`);
  await text(/Why it waits.*runner/);
  await server.call("DELETE", `runs/${id}`);
  await server.call("DELETE", "execution-environments/2");
});

test("a wrong answer among 200 runs is found by its verdict, problem, environment or student", async () => {
  await server.call("PUT", "execution-environments/1", { name: "Exam", image: "host", prewarmingPoolSize: 0 });
  await server.call("PUT", "problems/sum.1", SUM_PROBLEM);
  const hand = (student: string, source: string, more = {}) =>
    grade(server, { problem: "sum.1", source, metadata: { course: "cs1", student }, ...more });
  await hand("Émilie", SUM.wrongIfNegative);
  await hand("Ada", SUM.right, { executionEnvironmentId: 1 });
  await hand(MARKUP, SUM.crashing);
  await grade(server, { command: "echo 1", expectedOutput: "2", metadata: { student: "李明" } });
  for (let n = 0; n < 196; n++) await submit({ notBefore: "2099-01-01T00:00:00Z", key: `seat-${n}` });
  await server.call("DELETE", "queue");

  await visit("runs");
  await field("Verdict").selectOption("wrong_answer");
  await lists("李明", "Émilie");
  await field("Problem").selectOption("sum.1");
  await lists("Émilie");
  await reads(rows, /wrong answer 4 \/ 10 Émilie cs1 sum\.1/);
  await field("Verdict").selectOption("");
  await lists(MARKUP, "Ada", "Émilie");
  await field("Environment").selectOption({ label: "Exam" });
  await lists("Ada");
  await page.getByRole("link", { name: "Show all runs" }).click();
  for (const [search, student] of Object.entries({ " éMIL": "Émilie", 李: "李明", ada: "Ada", "<img": MARKUP })) {
    await field("Search").fill(search);
    await lists(student);
  }
  await field("Status").selectOption("cancelled");
  await heading("No run matches these filters");
});

test("Back and a reload keep the filters and the page, and Older keeps the focus", async () => {
  const startsWith = (key: string) => reads(rows.first(), new RegExp(`${key} `));
  await visit("runs");
  await field("Status").selectOption("cancelled");
  await field("Search").fill("seat");
  await page.waitForURL(/search=seat/);
  await startsWith("seat-195");
  await button("Older").focus();
  for (const first of ["seat-145", "seat-95", "seat-45"]) {
    await page.keyboard.press("Enter");
    await startsWith(first);
    await focused(/Older/);
  }
  await page.keyboard.press("Tab");
  await page.keyboard.press("Enter");
  await page.getByRole("link", { name: "seat-45" }).waitFor();
  for (const comeBack of [() => page.goBack(), () => page.reload()]) {
    await comeBack();
    await text("Page 4");
    await startsWith("seat-45");
    assert.deepEqual([await field("Search").inputValue(), await field("Status").inputValue()], ["seat", "cancelled"]);
  }
  await button("Newer").click();
  await startsWith("seat-95");
});

const LONG = {
  expectedOutput: Array.from({ length: 30_000 }, (_, index) => `${index + 1} x\n`).join(""),
  command: `seq -f '%g x' 30000 | sed '25000s/ /\\t/'`,
};

test("the difference jumps to a mismatch at line 25,000, and shows its white space", async () => {
  await open(LONG);
  await text("First mismatch at line 25,000");
  await cells("25000", "25000·x↵", "25000", "25000→x↵");
  assert.deepEqual(await mismatchRow.locator("mark").allTextContents(), ["·", "→"]);
  await assertMismatchInView();
  await button("Earlier lines").click();
  await figure("Difference").getByText("24800·x↵").first().waitFor();
  await button("Later lines").click();
  await figure("Difference").getByText("25200·x↵").first().waitFor();
  await button("Go to the mismatch").click();
  await assertMismatchInView();
  await field("Show white space").uncheck();
  await cells("25000", "25000 x", "25000", "25000\tx");
});

test("so it does for a problem, whose runs keep only the start of an output, also after the problem has changed", async () => {
  await server.call("PUT", "problems/long", { cases: [{ expectedOutput: LONG.expectedOutput, hidden: true }] });
  await open({ problem: "long", command: LONG.command });
  await cells("25000", "25000·x↵", "25000", "25000→x↵");
  await assertMismatchInView();
  await server.call("PUT", "problems/long", { expectedOutput: "another" });
  await page.reload();
  await text("the run's problem has been changed or deleted since");
  await cells("25000", "25000·x↵", "25000", "25000→x↵");
});

test("a difference that nobody could see is written out, also far into a long line", async () => {
  await open({ command: "printf 'a\\302\\240b\\r\\n'", expectedOutput: "a b\n", compare: "exact" });
  await cells("1", "a·b↵", "1", "a‹U+00A0›b␍↵");
  await open({ command: "echo 1", expectedOutput: "1\n2\n" });
  await cells("2", "2↵", "no such line");
  await open({ command: "printf '%090000d7\\n' 0", expectedOutput: `${"0".repeat(90_000)}8\n` });
  await cells("1", `…${"0".repeat(60)}8↵`, "1", `…${"0".repeat(60)}7↵`);
});

test("groups and tests show their points, and a hidden case is shown to the teacher", async () => {
  await open({ problem: "sum.1", source: SUM.wrongIfNegative });
  await reads(page.getByRole("region", { name: "Groups" }), /easy ok 4 \/ 4 1 of 1 hard wrong answer 0 \/ 6 0 of 1/);
  await reads(figure("Input"), /-4 2/);
  await cells("1", "-2↵", "1", "0↵");
  await reads(page.locator("details[open] .given"), /Command bash .*main\.sh/);

  const tap = `ok 1 - adds\nnot ok 2 - ${MARKUP}\n1..2\n`;
  await open({ command: "cat", cases: [{ stdin: tap, points: 6 }], report: { format: "tap" } });
  await reads(page.getByRole("region", { name: "Tests" }), /<img src=x.* failed 0 \/ 3 .*adds passed 3 \/ 3/);
});

test("each case shows its own command, files and limits", async () => {
  const own = { command: "cat data.txt # mine", files: [{ path: "data.txt", text: "own" }] };
  await open({
    command: "cat data.txt",
    files: [{ path: "data.txt", text: "shared" }],
    memoryLimit: 64,
    cases: [{ name: "usual" }, { name: "special", ...own, timeLimit: 33, cpuTimeLimit: 22 }],
  });
  for (const [name, given, content] of [
    ["usual", /Command cat data\.txt Limits 10 s · 64 MB/, /shared/],
    ["special", /Command cat data\.txt # mine Limits 33 s · CPU 22 s · 64 MB.*this case only/, /own$/],
  ] as const) {
    const fold = page.locator("details").filter({ hasText: name });
    await fold.locator("summary").click();
    await reads(fold, given);
    await fold.getByRole("button", { name: "data.txt" }).click();
    await reads(page.getByRole("dialog").locator("pre"), content);
    await page.keyboard.press("Escape");
  }
});

test("among many cases the failed one is open and alone", async () => {
  const cases = Array.from({ length: 15 }, (_, n) => ({ stdin: `${n}`, expectedOutput: n === 13 ? "x" : `${n}` }));
  await open({ command: "cat", cases });
  await cells("1", "x", "1", "13");
  assert.equal(await page.locator("summary").count(), 1);
  await field("Only failed cases").uncheck();
  await eventually(async () => assert.equal(await page.locator("summary").count(), 15));
});

test("colour codes are rendered, and hide nothing", async () => {
  const printed = `plain \x1b[01;31m\x1b[Kred\x1b[m \x1b[38;5;34mgreen\x1b[0;8m secret \x1b]8;;javascript:alert(1)\x07link\x1b]8;;\x07${MARKUP}`;
  await open({ command: "cat >&2", stdin: printed });
  const stderr = figure("stderr").locator("pre");
  assert.equal(await stderr.innerText(), `plain red green secret link${MARKUP}`);
  const channels = (words: string) =>
    stderr.getByText(words, { exact: true }).evaluate((element) => {
      const pen = document.createElement("canvas").getContext("2d") as CanvasRenderingContext2D;
      pen.fillStyle = getComputedStyle(element).color;
      pen.fillRect(0, 0, 1, 1);
      const [red = 0, green = 0] = pen.getImageData(0, 0, 1, 1).data;
      return { red, green };
    });
  const [red, green] = [await channels("red"), await channels("green")];
  assert(red.red > 2 * red.green && green.green > 2 * green.red, JSON.stringify({ red, green }));
  assert.equal(await stderr.locator("a").count(), 0);
});

test("a mark is retried after a question and only once, and the two runs link to each other", async () => {
  const id = await open({ command: "true" });
  await confirm("Retry");
  await page.locator(".facts").getByTitle(id).click();
  const { retriedAs } = await server.call("GET", `runs/${id}`);
  const successor = page.getByRole("status").filter({ hasText: "was queued again" }).getByTitle(retriedAs);
  await successor.waitFor();
  assert.equal(await button("Retry").count(), 0);
  await successor.click();
  await heading(`Run ${retriedAs.slice(-8)}`);
  assert.equal((await server.call("GET", "runs?limit=1")).runs[0].id, retriedAs);
});

test("a collected plot is a picture, and an SVG or HTML file runs and loads nothing", async () => {
  const trap = `${server.url}/api/v1/version?sprung`;
  const attack = `<script>alert(1); fetch("${trap}")</script><image href="${trap}" onerror="alert(2)"/>`;
  const svg = `<svg xmlns="http://www.w3.org/2000/svg" width="40" height="30" onload="alert(3)">${attack}</svg>`;
  const texts = { "chart.svg": svg, "page.html": `<!doctype html>${attack}`, "page.png": `<html>${attack}` };
  const files = Object.entries(texts).map(([path, text]) => ({ path, text }));
  const requested: string[] = [];
  page.context().on("request", (request) => requested.push(request.url()));
  const plot = { path: "plot.png", content: PNG.toString("base64") };
  await open({ command: "true", files: [...files, plot], collect: ["*"] });

  const collected = page.getByRole("region", { name: "Collected files" });
  const hasWidth = (image: Locator, width: number) =>
    eventually(async () => assert.equal(await image.evaluate((it: HTMLImageElement) => it.naturalWidth), width));
  await hasWidth(collected.getByRole("img", { name: "plot.png" }), 3);
  const dialog = page.getByRole("dialog");
  for (const { path, text } of files) {
    await collected.getByRole("button", { name: path }).click();
    assert.equal(await dialog.locator("pre").textContent(), text);
    if (path === "chart.svg") {
      await hasWidth(dialog.getByRole("img"), 40);
      // "Open image in new tab" would make it a document of the console's origin.
      const address = (await dialog.getByRole("img").getAttribute("src")) ?? "";
      const tab = await Promise.all([page.waitForEvent("popup"), page.evaluate((it) => void window.open(it), address)]);
      await tab[0].waitForLoadState();
      assert.equal(await tab[0].locator("svg > script").count(), 0);
      await tab[0].close();
    }
    assert.equal(await dialog.locator("iframe, object, embed, script").count(), 0);
    const [download] = await Promise.all([page.waitForEvent("download"), dialog.getByText("Download").click()]);
    assert.equal(await readFile(await download.path(), "utf8"), text);
    await page.keyboard.press("Escape");
  }
  assert(!requested.includes(trap));
});

test("a run from a foreign API shows its difference and its request", async () => {
  const response = await fetch(`${server.url}/judge0/submissions?wait=true`, {
    method: "POST",
    headers: { "x-auth-token": TOKEN, "content-type": "application/json" },
    body: JSON.stringify({ language_id: 46, source_code: "echo four", expected_output: "five" }),
  });
  await visit(`runs/${(await response.json()).token}`);
  await reads(page.getByRole("region", { name: "Submission" }), /Command bash script\.sh Expected five script\.sh/);
  await cells("1", "five", "1", "four↵");
});

test("the pages of runs fit a phone", async () => {
  const { runs } = await server.call("GET", "runs?status=done");
  await fitsPhone(["runs", ...runs.slice(0, 12).map(({ id }: { id: string }) => `runs/${id}`)]);
});
