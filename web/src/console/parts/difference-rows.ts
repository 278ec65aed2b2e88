// Lays two outputs side by side, from the place at which the judge found them to differ.

import { diffArrays } from "diff";
import type { Compare, Excerpt, Mismatch } from "../run-types";

/** The lines that can be shown on each side of the mismatch. */
export const REACH = 2000;
/** With more lines added or missing than this, lines are paired by their position. */
const MAX_EDITS = 200;

export interface Line {
  number: number;
  /** With its line end. */
  text: string;
  /** The range of `text` that differs. */
  mark?: [from: number, to: number];
  /** Its start is not known. */
  isCut?: boolean;
}

export interface Row {
  expected?: Line;
  actual?: Line;
  differs: boolean;
}

/** The lines of one output. `after` starts with the line of the mismatch, which is at `column`. */
interface Side {
  before: Line[];
  after: Line[];
  column: number;
  reachesEnd: boolean;
}

const splitLines = (text: string): string[] => text.match(/[^\n]*\n|[^\n]+/g) ?? [];

/** What counts of a line in each kind of comparison. */
const ESSENCE: Record<Compare, (line: string) => string> = {
  exact: (line) => line,
  lines: (line) => {
    let end = line.length;
    while (end > 0 && " \t\r\n".includes(line.charAt(end - 1))) end--;
    return line.slice(0, end);
  },
  tokens: (line) => line.match(/[^ \t-\r]+/g)?.join(" ") ?? "",
};

/** All of an output as an excerpt, around the place that lies after `before`. */
export function wholeExcerpt(before: string, after: string): Excerpt {
  return { offset: 0, line: before.split("\n").length, before, after, startsInsideLine: false, reachesEnd: true };
}

/** The first line that differs, for a result that does not tell where the judge stopped. */
export function findMismatch(expected: string, actual: string, compare: Compare): Mismatch {
  const [left, right, essence] = [splitLines(expected), splitLines(actual), ESSENCE[compare]];
  const longest = Math.max(left.length, right.length);
  let index = 0;
  while (index < longest && essence(left[index] ?? "") === essence(right[index] ?? "")) index++;
  const column = commonStart(left[index] ?? "", right[index] ?? "");
  const cut = (text: string, lines: string[]) => {
    const place = lines.slice(0, index).join("").length + column;
    return wholeExcerpt(text.slice(0, place), text.slice(place));
  };
  return { expected: cut(expected, left), actual: cut(actual, right) };
}

function sideOf({ line, before, after, startsInsideLine, reachesEnd }: Excerpt, other: Excerpt): Side {
  const lineStart = before.lastIndexOf("\n") + 1;
  // An output that stops without a line end has no line at all where the other goes on.
  const hasEnded = reachesEnd && after === "" && lineStart < before.length && other.line > line;
  const split = hasEnded ? before.length : lineStart;
  const [earlier, later] = [splitLines(before.slice(0, split)), splitLines(before.slice(split) + after)];
  const number = hasEnded ? line + 1 : line;
  const side: Side = {
    before: earlier.slice(-REACH).map((text, index, kept) => ({ number: number - kept.length + index, text })),
    after: later.slice(0, REACH).map((text, index) => ({ number: number + index, text })),
    column: before.length - split,
    reachesEnd: reachesEnd && later.length <= REACH,
  };
  const first = side.before[0] ?? side.after[0];
  if (first && startsInsideLine) first.isCut = true;
  return side;
}

const isLowSurrogate = (text: string, index: number) => (text.charCodeAt(index) & 0xfc00) === 0xdc00;

function commonStart(a: string, b: string): number {
  let length = 0;
  while (length < a.length && a[length] === b[length]) length++;
  return isLowSurrogate(a, length) ? length - 1 : length;
}

/** Marks both lines from the given columns up to the end that they have in common. */
function mark(a: Line, b: Line, fromA: number, fromB: number) {
  let [toA, toB] = [a.text.length, b.text.length];
  while (toA > fromA && toB > fromB && a.text[toA - 1] === b.text[toB - 1]) [toA, toB] = [toA - 1, toB - 1];
  const whole = Number(isLowSurrogate(a.text, toA));
  a.mark = [fromA, toA + whole];
  b.mark = [fromB, toB + whole];
}

function zip(expected: Line[], actual: Line[], differs: (a?: Line, b?: Line) => boolean): Row[] {
  return Array.from({ length: Math.max(expected.length, actual.length) }, (_, index) => ({
    expected: expected[index],
    actual: actual[index],
    differs: differs(expected[index], actual[index]),
  }));
}

/** Pairs lines by their position, unless fewer differ when some count as added or missing. */
function pair(expected: Line[], actual: Line[], compare: Compare): Row[] {
  const essence = (line?: Line) => ESSENCE[compare](line?.text ?? "");
  const differs = (a?: Line, b?: Line) => essence(a) !== essence(b);
  const byPosition = zip(expected, actual, differs);
  const changes = diffArrays(expected.map(essence), actual.map(essence), { maxEditLength: MAX_EDITS });
  if (!changes) return byPosition;
  const [left, right, aligned]: [Line[], Line[], Row[]] = [[...expected], [...actual], []];
  let [removed, added]: [Line[], Line[]] = [[], []];
  for (const change of changes) {
    if (change.removed) removed.push(...left.splice(0, change.count));
    else if (change.added) added.push(...right.splice(0, change.count));
    else {
      aligned.push(...zip(removed, added, differs));
      aligned.push(...zip(left.splice(0, change.count), right.splice(0, change.count), differs));
      [removed, added] = [[], []];
    }
  }
  aligned.push(...zip(removed, added, differs));
  const faults = (rows: Row[]) => rows.filter((row) => row.differs).length;
  return faults(aligned) < faults(byPosition) ? aligned : byPosition;
}

/** The rows before the mismatch, which the judge has accepted, and those from the mismatch on. */
export function layOut(mismatch: Mismatch, compare: Compare): { before: Row[]; after: Row[] } {
  const [expected, actual] = [sideOf(mismatch.expected, mismatch.actual), sideOf(mismatch.actual, mismatch.expected)];
  const before = zip(expected.before.toReversed(), actual.before.toReversed(), () => false).reverse();
  const after = pair(expected.after, actual.after, compare);
  // Where only one excerpt goes on, the other's lines are unknown, and not missing.
  const isKnown = (row: Row) => (row.expected || expected.reachesEnd) && (row.actual || actual.reachesEnd);
  after.length = Math.min(after.length, Math.max(1, after.findLastIndex(isKnown) + 1));
  for (const [index, row] of after.entries()) {
    row.differs ||= index === 0;
    if (!row.differs || !row.expected || !row.actual) continue;
    const common = commonStart(row.expected.text, row.actual.text);
    if (index === 0) mark(row.expected, row.actual, expected.column, actual.column);
    else mark(row.expected, row.actual, common, common);
  }
  return { before, after };
}
