// A course's work, and the teacher's pages that show it.

import type { Page } from "playwright-core";
import type { Server } from "./server";
import { grade, SUM, SUM_PROBLEM, sumPackage } from "./teaching";

/** A picture's name, its page, and what is done there first. */
export type Scene = [name: string, route: string, prepare?: (page: Page) => Promise<unknown>];

const PLOT = `import matplotlib.pyplot as plot
plot.plot([n * n for n in range(9)])
plot.savefig("plot.png")
print("\\x1b[1;31merror:\\x1b[0m \\x1b[32mgreen\\x1b[0m \\x1b[30;43m marked \\x1b[0m \\x1b[97mwhite\\x1b[0m")
print("ok 1 - draws a line\\nnot ok 2 - labels the axes\\n  ---\\n  message: no label on x\\n  ...\\n1..2")`;

export async function teachingScenes(server: Server): Promise<Scene[]> {
  await server.call("PUT", "problems/sum", { ...SUM_PROBLEM, sharedWith: ["lms"] });
  const sources = [SUM.right, SUM.wrongIfNegative, SUM.right, SUM.crashing, SUM.right, SUM.wrongIfNegative];
  let marked = "";
  for (const [n, source] of sources.entries()) {
    marked = await grade(server, {
      problem: "sum",
      source,
      metadata: { student: `Student ${n + 11}`, group: "Tuesday" },
    });
  }
  const long = await grade(server, {
    command: "seq -f '%g is even or odd' 30000 | sed '25000s/ or /\\tor  /; 25003d'",
    expectedOutput: Array.from({ length: 30_000 }, (_, index) => `${index + 1} is even or odd\n`).join(""),
  });
  const plot = await grade(server, {
    language: "python",
    source: PLOT,
    collect: ["*.png"],
    report: { format: "tap" },
    timeLimit: 90,
  });
  const waiting = await server.call("POST", "runs", {
    problem: "sum",
    source: SUM.right,
    notBefore: "2099-01-01T09:00:00Z",
  });
  for (const workspace of ["cs101.student-11", "cs101.student-12"]) {
    const { runnerId } = await server.call("POST", "runners", { executionEnvironmentId: 0, workspace });
    if (workspace.endsWith("1")) await server.call("DELETE", `runners/${runnerId}`);
  }
  const upload = async (page: Page) => {
    const solutions = { "accepted/sum.sh": SUM.right, "accepted/sign.sh": SUM.wrongIfNegative, "other/a.sh": "" };
    await page.getByLabel(/^Package/).setInputFiles(sumPackage(solutions));
    await page.getByRole("button", { name: "Verify and store" }).click();
    await page.getByText("Not stored yet").waitFor();
  };
  const unfold = (text: string) => (page: Page) => page.locator("summary", { hasText: text }).first().click();
  return [
    ["runs", "runs"],
    ["run", `runs/${marked}`],
    ["run-long", `runs/${long}`],
    ["run-plot", `runs/${plot}`],
    ["run-waiting", `runs/${waiting.id}`, (page) => page.getByText("Why it waits").waitFor()],
    ["problems", "problems"],
    ["problem", "problems/sum"],
    ["problem-upload", "problems/+upload", upload],
    ["languages", "languages", unfold("C++")],
    ["workspaces", "workspaces"],
    ["workers", "workers"],
    ["api", "api?search=webhook", unfold("Grade a submission")],
  ];
}
