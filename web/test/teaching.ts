// Submissions and packages for the tests and the screenshots of a teacher's pages.

import { execFileSync } from "node:child_process";
import type { Server } from "./server";

export const MARKUP = "<img src=x onerror=alert(1)>";

/** A picture of 3 by 2 pixels. */
export const PNG = Buffer.from(
  "iVBORw0KGgoAAAANSUhEUgAAAAMAAAACCAIAAAASFvFNAAAAEElEQVR4nGPgLmqFIAY4CwA5sAYNIWWTUgAAAABJRU5ErkJggg==",
  "base64",
);

/** Solutions that add two numbers, by what becomes of them. */
export const SUM = {
  right: "read a b; echo $((a + b))",
  wrongIfNegative: "read a b; echo $((a < 0 ? 0 : a + b))",
  crashing: "exit 3",
};

export const SUM_PROBLEM = {
  language: "bash",
  groups: [
    { name: "easy", points: 4 },
    { name: "hard", points: 6, score: "all" },
  ],
  cases: [
    { name: "small", stdin: "1 2\n", expectedOutput: "3\n", group: "easy" },
    { name: "negative", stdin: "-4 2\n", expectedOutput: "-2\n", group: "hard", hidden: true },
  ],
};

/** Grades a run, in environment 0 unless it says otherwise, and gives its id. */
export async function grade(server: Server, request: object): Promise<string> {
  return (await server.call("POST", "runs?wait=true", { executionEnvironmentId: 0, ...request })).id;
}

/** A package for adding two numbers, with `solutions` by their paths in submissions/. */
export function sumPackage(solutions: Record<string, string>, answer = "3\n") {
  const files = {
    "problem.yaml": "name: Two numbers\n",
    "data/secret/1.in": "1 2\n",
    "data/secret/1.ans": answer,
    "data/secret/2.in": "-4 2\n",
    "data/secret/2.ans": "-2\n",
    ...Object.fromEntries(Object.entries(solutions).map(([path, text]) => [`submissions/${path}`, text])),
  };
  const script = `
import io, json, sys, zipfile
packed = io.BytesIO()
with zipfile.ZipFile(packed, "w") as archive:
    for path, text in json.load(sys.stdin).items():
        archive.writestr(path, text)
sys.stdout.buffer.write(packed.getvalue())`;
  const buffer = execFileSync("python3", ["-c", script], { input: JSON.stringify(files) });
  return { name: "two.numbers.zip", mimeType: "application/zip", buffer };
}
