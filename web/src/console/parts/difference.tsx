// The expected output and the actual one, side by side.

import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import type { Compare, Mismatch } from "../run-types";
import { type Line, layOut, type Row } from "./difference-rows";

const FIRST_SHOWN = { before: 10, after: 20 };
const FURTHER_LINES = 200;
/** The characters of a long line that are shown before its mark, and from there on. */
const [LEAD, WIDTH] = [60, 240];

const SYMBOLS: Record<string, string> = { " ": "·", "\t": "→", "\r": "␍", "\n": "↵", "\x1b": "␛" };
const INVISIBLE = /([\p{C}\p{Z}\p{Default_Ignorable_Code_Point}]+)/u;

const RULES: Record<Compare, string> = {
  lines: "Blanks at line ends, the style of line ends and empty last lines do not count.",
  tokens: "The amount and kind of white space do not count.",
  exact: "All white space counts.",
};

const symbolOf = (character: string) =>
  SYMBOLS[character] ?? `‹U+${character.codePointAt(0)?.toString(16).toUpperCase().padStart(4, "0")}›`;

/** Writes out what a reader could not see. Without `showsSpace`, ordinary white space stays as it is. */
function visible(text: string, showsSpace: boolean) {
  const shown = (character: string) =>
    showsSpace || !" \t\r\n".includes(character) ? symbolOf(character) : character.replace(/[\r\n]/, "");
  return text.split(INVISIBLE).map((piece, index) =>
    index % 2 ? (
      <span key={index} class="invisible">
        {[...piece].map(shown).join("")}
      </span>
    ) : (
      piece
    ),
  );
}

type CellProps = { side: "expected" | "actual"; line?: Line; row: Row; showsSpace: boolean };

function Cell({ side, line, row, showsSpace }: CellProps) {
  const tone = row.differs ? side : "";
  if (!line) {
    return (
      <td colSpan={2} class="absent">
        {row.differs && "no such line"}
      </td>
    );
  }
  const { text, mark: [from, to] = [0, 0] } = line;
  const start = Math.max(0, from - LEAD);
  const end = from + WIDTH;
  return (
    <>
      <td class={`number ${tone}`}>{line.number}</td>
      <td class={tone}>
        {(start > 0 || line.isCut) && <span class="invisible">…</span>}
        {visible(text.slice(start, from), showsSpace)}
        {line.mark && <mark>{visible(text.slice(from, Math.min(to, end)), showsSpace)}</mark>}
        {visible(text.slice(to, end), showsSpace)}
        {end < text.length && <span class="invisible">…</span>}
      </td>
    </>
  );
}

/** `compare` is left out where it is no longer known. */
export function Difference({ mismatch, compare }: { mismatch: Mismatch; compare?: Compare }) {
  const { before, after } = useMemo(() => layOut(mismatch, compare ?? "lines"), [mismatch, compare]);
  const [shown, setShown] = useState(FIRST_SHOWN);
  const [showsSpace, setShowsSpace] = useState(true);
  const [box, first] = [useRef<HTMLDivElement>(null), useRef<HTMLTableRowElement>(null)];
  const jump = () => {
    if (box.current && first.current) box.current.scrollTop = first.current.offsetTop - box.current.clientHeight / 3;
  };
  // biome-ignore lint/correctness/useExhaustiveDependencies: it jumps again only for another mismatch
  useLayoutEffect(jump, [mismatch]);

  const row = (row: Row, key: number) => (
    <tr key={key} ref={key === 0 ? first : undefined} aria-current={key === 0 || undefined}>
      <Cell side="expected" line={row.expected} row={row} showsSpace={showsSpace} />
      <Cell side="actual" line={row.actual} row={row} showsSpace={showsSpace} />
    </tr>
  );
  const further = (part: "before" | "after", rows: Row[], label: string) =>
    rows.length > shown[part] && (
      <tr key={part}>
        <td colSpan={4} class="further">
          <button
            type="button"
            data-repeats
            onClick={() => setShown({ ...shown, [part]: shown[part] + FURTHER_LINES })}
          >
            {label}
          </button>
        </td>
      </tr>
    );
  const line = (after[0]?.actual ?? after[0]?.expected)?.number ?? mismatch.actual.line;
  return (
    <figure class="difference" aria-label="Difference">
      <div class="row">
        <strong class="grow">First mismatch at line {line.toLocaleString()}</strong>
        <label class="check">
          <input type="checkbox" checked={showsSpace} onChange={() => setShowsSpace(!showsSpace)} />
          Show white space
        </label>
        {before.length + after.length > FIRST_SHOWN.before && (
          <button type="button" onClick={jump}>
            Go to the mismatch
          </button>
        )}
      </div>
      <div class="lines" ref={box}>
        <table>
          <colgroup>
            <col class="numbers" />
            <col />
            <col class="numbers" />
            <col />
          </colgroup>
          <thead>
            <tr>
              <th colSpan={2}>Expected</th>
              <th colSpan={2}>Printed</th>
            </tr>
          </thead>
          <tbody>
            {further("before", before, "Earlier lines")}
            {before.slice(-shown.before).map((each, index, all) => row(each, index - all.length))}
            {after.slice(0, shown.after).map(row)}
            {further("after", after, "Later lines")}
          </tbody>
        </table>
      </div>
      <figcaption>
        {compare && RULES[compare]} Later marks show text that differs; the judge stopped at the first.
      </figcaption>
    </figure>
  );
}
