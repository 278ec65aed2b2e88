// The page of workers, with a real worker on PostgreSQL.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { openConsole, reads } from "./console";
import { ROOT } from "./server";

const directory = mkdtempSync(join(tmpdir(), "tidepool-web-stores-"));
const stores = (verb: string, ...rest: string[]) =>
  execFileSync(join(ROOT, "tests/stores.sh"), [verb, directory, ...rest], { encoding: "utf8" });
process.on("exit", () => {
  stores("down");
  rmSync(directory, { recursive: true });
});
stores("up");
const ofStores = [...stores("tenant", "console").matchAll(/^(\w+)=(.*)$/gm)].map(([, name, value]) => [name, value]);
const variables = {
  ...Object.fromEntries(ofStores),
  TIDEPOOL_RUNS_SERVER_GRADES: "false",
  TIDEPOOL_RUNS_WORKER_TIMEOUT: "6s",
};
const { server, page, visit, heading, text, fitsPhone } = await openConsole({ variables });

test("a run waits for a worker, which is shown when it comes, grades, and is lost", async () => {
  const { id } = await server.call("POST", "runs", { executionEnvironmentId: 0, command: "true" });
  await visit("workers");
  await heading("No workers");
  await text("Nothing is graded: this server leaves all grading to workers");
  await visit(`runs/${id}`);
  await text(/Why it waits. No worker can take runs of this environment/);

  const worker = server.startWorker("grader-1");
  try {
    await reads(page.locator(".facts"), /Verdict ok .*Graded on grader-1/);
    await visit("workers");
    const row = page.getByRole("row").filter({ hasText: "grader-1" });
    await reads(row, /ready 0 of 2 1 id 0 ready/);
    assert.equal(await page.getByRole("alert").count(), 0);
    worker.signal("SIGSTOP");
    await reads(row, /not been heard from.* lost/);
    await text("Nothing is graded");
    await fitsPhone(["workers"]);
  } finally {
    worker.signal("SIGCONT");
    await worker.stop();
  }
});
