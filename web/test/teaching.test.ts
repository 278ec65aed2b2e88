// The pages of problems, languages and workspaces, and the API's reference.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { readFile } from "node:fs/promises";
import { test } from "node:test";
import { promisify } from "node:util";
import { openConsole, reads } from "./console";
import { eventually, TOKEN } from "./server";
import { grade, MARKUP, SUM, SUM_PROBLEM, sumPackage } from "./teaching";

const { server, page, visit, heading, button, field, text, confirm, fitsPhone } = await openConsole();

const region = (name: string) => page.getByRole("region", { name, exact: true });
const storedIds = async () => (await server.call("GET", "problems")).problems.map(({ id }: { id: string }) => id);
const stores = (...ids: string[]) => eventually(async () => assert.deepEqual(await storedIds(), ids));

async function upload(file: ReturnType<typeof sumPackage>, id?: string) {
  await page.getByLabel(/^Package/).setInputFiles(file);
  if (id) await page.locator("[name=id]").fill(id);
  await button("Verify and store").click();
}

async function downloaded(click: () => Promise<void>) {
  const [download] = await Promise.all([page.waitForEvent("download"), click()]);
  return { name: download.suggestedFilename(), content: await readFile(await download.path(), "utf8") };
}

test("a package is verified, and stored with the time limit that its solutions give", async () => {
  await visit("problems");
  await heading("No problems yet");
  await page.getByRole("link", { name: "Upload a package" }).click();
  await page.getByLabel("Shared with").fill("lms, tutor");
  await upload(sumPackage({ "accepted/sum.sh": SUM.right, "wrong_answer/sign.sh": SUM.wrongIfNegative }));
  await text("Verified and stored");
  await reads(
    region("Verification"),
    /2 of 2 solutions agree · time limit \d+ s, derived.*sum\.sh agrees ok.*sign\.sh agrees wrong answer/,
  );
  await stores("two.numbers");
  const stored = await server.call("GET", "problems/two.numbers");
  assert.deepEqual([stored.hasDefaultTimeLimit, stored.sharedWith], [false, ["lms", "tutor"]]);

  await page.getByRole("link", { name: "two.numbers" }).click();
  await heading("Two numbers");
  await heading("No submissions yet");
  await page.getByTitle("Input of secret/2").click();
  await reads(page.getByRole("dialog"), /-4 2/);
  await page.keyboard.press("Escape");
});

test("a package whose solution differs replaces a problem only after a question", async () => {
  const version = async () => (await server.call("GET", "problems/two.numbers")).version;
  const before = await version();
  await visit("problems/two.numbers");
  await page.getByRole("link", { name: "Upload a new version" }).click();
  await upload(sumPackage({ "accepted/sum.sh": SUM.right }, "4\n"));
  await text("Not every solution gets the verdict of its folder");
  await reads(region("Verification"), /0 of 1 solution agree.*case secret\/1 is WA, and must be AC.* differs/);
  const [tab] = await Promise.all([page.waitForEvent("popup"), region("Verification").getByRole("link").click()]);
  await tab.getByText("First mismatch at line 1").waitFor();
  await tab.close();
  assert.equal(await version(), before);
  await confirm("Replace the problem");
  await text("Go to the problem");
  assert.notEqual(await version(), before);
});

test("a package that is broken, or has no solutions, says so and stores nothing by itself", async () => {
  await visit("problems/+upload");
  await upload({ ...sumPackage({}), buffer: Buffer.from(MARKUP) }, "bare");
  await reads(page.getByRole("alert"), /zip: cannot be read/i);
  await upload(sumPackage({}));
  await text("It could not be verified: there are no solutions");
  await stores("two.numbers");
  await button("Store it anyway").click();
  await page.getByRole("link", { name: "bare" }).click();
  await page.getByRole("link", { name: "Upload a new version" }).click();
  assert.equal(await page.getByLabel("CPU time for each case").inputValue(), "");
  await page.goBack();
  await confirm("Delete");
  await heading("Problems");
  await stores("two.numbers");
});

test("leaving a verification ends it, and leaves no problem behind", async () => {
  const before = await storedIds();
  await visit("problems/+upload");
  await upload(sumPackage({ "accepted/slow.sh": "sleep 100" }), "slow");
  await text("Verifying, 0 runs graded");
  await eventually(async () => assert.equal((await server.call("GET", "runs?status=running")).runs.length, 1));
  assert.equal((await storedIds()).length, before.length + 1);
  await visit("problems");
  await stores(...before);
  await eventually(async () => assert.equal((await server.call("GET", "runs?limit=1")).runs[0].status, "cancelled"));
});

test("a problem shows its results and their spread, is regraded, and gives a CSV", async () => {
  await server.call("PUT", "problems/sum", SUM_PROBLEM);
  const students = { Ada: SUM.right, Bob: SUM.wrongIfNegative, "=1+1": SUM.wrongIfNegative, [MARKUP]: SUM.crashing };
  for (const [student, source] of Object.entries(students)) {
    await grade(server, { problem: "sum", source, metadata: { student } });
  }
  await visit("problems");
  await page.getByRole("link", { name: "sum", exact: true }).click();
  await reads(region("Verdicts"), /4 submissions ok 1 wrong answer 2 runtime error 1$/);
  await reads(region("Scores"), /Mean 4\.5, median 4, out of 10 10 1 4 2 0 1$/);
  const rows = region("Results").locator("tbody tr");
  await field("Order").selectOption("best");
  await reads(rows, /^\w+ ok 10 \/ 10 Ada .* 0 \/ 10 <img/);
  await field("Search").fill("bob");
  await reads(rows, /^\w+ wrong answer 4 \/ 10 Bob [^|]*$/);

  const cases = [SUM_PROBLEM.cases[0], { ...SUM_PROBLEM.cases[1], stdin: "4 -6\n" }];
  await server.call("PUT", "problems/sum", { ...SUM_PROBLEM, cases });
  await page.reload();
  await text("An older version graded 4 submissions");
  await button("Regrade").dblclick({ delay: 150 });
  await page.getByRole("dialog", { name: "Grade 4 submissions again?" }).getByText("Regrade").dblclick({ delay: 150 });
  await text("4 submissions queued again");
  await reads(region("Verdicts"), /4 submissions ok 3 runtime error 1$/);
  await reads(rows, /^\w+ ok 10 \/ 10 Bob .* newest$/);
  assert.equal((await server.call("GET", "runs?problem=sum")).runs.length, 8);

  const { name, content } = await downloaded(() => button("Download CSV").click());
  assert.equal(name, "sum.csv");
  const marks = content
    .trimEnd()
    .split("\r\n")
    .map((line) => line.split(","))
    .map((cells) => `${cells[6]} ${cells[9]}`);
  assert.deepEqual(marks, [
    '"score" "metadata.student"',
    '"10" "Ada"',
    '"10" "Bob"',
    `"10" "'=1+1"`,
    `"0" "${MARKUP}"`,
  ]);

  const tooMany = { status: 409, json: { message: "the results have more than 67108864 bytes" } };
  await page.route("**/problems/sum/results", (route) => route.fulfill(tooMany));
  await page.reload();
  await text(tooMany.json.message);
  for (const [label, queued] of [
    ["Regrade outdated", "0 submissions"],
    ["Regrade", "4 submissions"],
  ] as const) {
    await confirm(label);
    await text(`${queued} queued again`);
  }
  await page.unroute("**/problems/sum/results");
  await fitsPhone(["problems", "problems/sum", "problems/+upload"]);

  await server.call("DELETE", "problems/sum");
  await visit("problems/sum");
  await text("This problem has been deleted");
  await reads(region("Verdicts"), /ok 3/);
});

test("the languages are listed with their versions and commands", async () => {
  const { languages } = await server.call("GET", "languages");
  const bash = languages.find(({ id }: { id: string }) => id === "bash");
  await visit("languages");
  await heading(`${languages.length} languages`);
  const entry = page.locator("details").filter({ has: page.getByText("bash", { exact: true }) });
  await entry.locator("summary").click();
  await entry.getByText(`Demo has ${bash.version}`).waitFor();
  await entry.getByText(bash.command).waitFor();
  await fitsPhone(["languages"]);
});

test("another token's workspaces are found, downloaded, and deleted after a question", async () => {
  await visit("workspaces");
  await heading("No workspaces yet");
  const { token } = await server.call("POST", "tokens", { name: "lms", role: "client" });
  const lms = (method: string, path: string, body?: unknown) => server.call(method, path, body, token);
  const claim = async (workspace: string) =>
    (await lms("POST", "runners", { executionEnvironmentId: 0, workspace })).runnerId;
  const ended = await claim("ada@uni.example");
  await lms("PATCH", `runners/${ended}/files`, { copy: [{ path: "essay.txt", text: "her words" }] });
  await lms("DELETE", `runners/${ended}`);
  const inUse = await claim("bob");

  await page.reload();
  const row = (name: string) => page.getByRole("row").filter({ hasText: name });
  assert.equal(await row("bob").getByRole("link", { name: "in use" }).getAttribute("href"), `#/runners/${inUse}`);
  assert.equal(await row("bob").getByRole("button", { name: "Delete" }).count(), 0);
  await fitsPhone(["workspaces"]);
  await field("Search").fill("ADA");
  await row("bob").waitFor({ state: "detached" });
  const { name, content } = await downloaded(() => row("ada").getByText("Download").click());
  assert.equal(name, "ada@uni.example.tar");
  assert.match(content, /essay\.txt.*her words/s);
  await confirm("Delete");
  await heading("No workspace matches");
  await assert.rejects(lms("GET", "workspaces/ada@uni.example"), /404/);
});

const route = (method: string, path: string) =>
  page
    .locator("details")
    .filter({ has: page.locator("summary", { hasText: new RegExp(`^${method}/api/v1/${path}(?![/\\w-]*[/{])`) }) });

test("the reference finds webhook and expectedOutput, and opens by keyboard", async () => {
  await visit("api");
  await field("Search").fill("Webhook");
  await reads(route("POST", "runs").locator("summary"), /callbackUrl/);
  await field("Search").fill("expectedOutput");
  await reads(route("POST", "runs").locator("summary"), /cases\.expectedOutput/);
  await field("Search").fill("/execute");
  await page.waitForURL(/execute/);
  await page.reload();
  await eventually(async () => assert.equal(await page.locator("summary").count(), 1));
  await field("Search").focus();
  for (const key of ["Tab", "Tab", "Enter"]) await page.keyboard.press(key);
  await text("websocketUrl");
  await fitsPhone(["api?search=expectedOutput"]);
});

test("the reference has every route, with required fields first, an example that works, and no [object Object]", async () => {
  const yaml = await (await fetch(`${server.url}/api/v1/openapi.yaml`)).text();
  const routes = yaml.match(/^ {4}(get|put|post|patch|delete):$/gm)?.length;
  await visit("api");
  await heading("Runners");
  await page.locator("summary").evaluateAll((all: HTMLElement[]) => all.map((summary) => summary.click()));
  const examples = page
    .getByRole("figure")
    .filter({ hasText: /^Example/ })
    .locator("pre");
  await eventually(async () => assert.equal(await examples.count(), routes));
  assert.doesNotMatch((await page.locator("main").textContent()) ?? "", /\[object Object\]|undefined/);
  const orders = await page
    .locator("ul.schema")
    .evaluateAll((lists) =>
      lists.map((list) => [...list.children].map((it) => (it.querySelector(":scope > .badge") ? "R" : "o")).join("")),
    );
  assert(orders.some((order) => order.includes("Ro")) && !orders.some((order) => order.includes("oR")));

  const runner = await server.claim();
  await server.call("PUT", "problems/7", SUM_PROBLEM);
  const calls = (await examples.allTextContents()).filter((call) => call.includes("-d '") && !call.includes("sign-in"));
  assert(calls.length >= 10);
  for (const call of calls) {
    const env = {
      PATH: process.env.PATH,
      TOKEN,
      ID: call.includes("/runners/") ? runner : "7",
      EXECUTION_ID: crypto.randomUUID(),
    };
    const { stdout } = await promisify(execFile)("bash", ["-c", `${call} -s -w ' %{http_code}'`], { env });
    // There is no execution to attach to.
    assert.match(stdout, call.includes("$EXECUTION_ID") ? / 404$/ : / 2\d\d$/, `${call}\n${stdout}`);
  }
});
