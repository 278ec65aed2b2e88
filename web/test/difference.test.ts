import assert from "node:assert/strict";
import { test } from "node:test";
import { histogram, median } from "../src/console/pages/problem-spread";
import { findMismatch, type Line, layOut, wholeExcerpt } from "../src/console/parts/difference-rows";
import type { Compare, Mismatch } from "../src/console/run-types";

/** The rows from the mismatch on, with each line's mark in brackets. */
function rowsOf(mismatch: Mismatch, compare: Compare): string[] {
  const show = (line?: Line) => {
    if (!line) return "none";
    const [from, to] = line.mark ?? [];
    const { text } = line;
    return `${line.number}:${line.mark ? `${text.slice(0, from)}[${text.slice(from, to)}]${text.slice(to)}` : text}`;
  };
  return layOut(mismatch, compare).after.map((row) =>
    [show(row.expected), show(row.actual)].join(row.differs ? " != " : " = "),
  );
}

test("lines are paired so that the fewest differ, and only what differs is marked", () => {
  const cases: [Compare, string, string, string[]][] = [
    ["lines", "a\nb\nc\nd", "a\nc\nd", ["2:b\n != none", "3:c\n = 2:c\n", "4:d = 3:d"]],
    ["lines", "0\n1\n1", "1\n1\n1", ["1:[0]\n != 1:[1]\n", "2:1\n = 2:1\n", "3:1 = 3:1"]],
    ["lines", "x 10 y\nz\n", "x 12 y\nz \r\n", ["1:x 1[0] y\n != 1:x 1[2] y\n", "2:z\n = 2:z \r\n"]],
    ["lines", "1\n2", "1", ["2:2 != none"]],
    ["lines", "1", "", ["1:1 != none"]],
    ["exact", "3\n", "3", ["1:3[\n] != 1:3[]"]],
    ["exact", "3\n", "3\r\n", ["1:3[]\n != 1:3[\r]\n"]],
    ["lines", "😀", "😁", ["1:[😀] != 1:[😁]"]],
  ];
  for (const [compare, expected, actual, rows] of cases) {
    assert.deepEqual(rowsOf(findMismatch(expected, actual, compare), compare), rows);
  }
});

test("the mark starts where the judge stopped, and not at a number that was close enough", () => {
  const mismatch = { expected: wholeExcerpt("0.5 ", "7\n"), actual: wholeExcerpt("\n0.5001 ", "8\n") };
  assert.deepEqual(rowsOf(mismatch, "tokens"), ["1:0.5 [7]\n != 2:0.5001 [8]\n"]);
});

test("lines past the end of an excerpt do not count as missing", () => {
  const actual = { ...wholeExcerpt("", "x\nb\n"), reachesEnd: false };
  const rows = rowsOf({ expected: wholeExcerpt("", "a\nb\nc\nd\n"), actual }, "lines");
  assert.deepEqual(rows, ["1:[a]\n != 1:[x]\n", "2:b\n = 2:b\n"]);
});

test("every score is in one bin of the histogram", () => {
  const scores = Array.from({ length: 101 }, (_, score) => score);
  assert.deepEqual(
    histogram(scores, 100).map(({ count }) => count),
    [10, 10, 10, 10, 10, 10, 10, 10, 10, 11],
  );
  assert.deepEqual(histogram([2, 0, 2], 2), [
    { from: 0, to: 0, count: 1 },
    { from: 2, to: 2, count: 2 },
  ]);
  assert.deepEqual([median([10, 1, 2]), median([10, 1, 2, 3])], [2, 2.5]);
});
