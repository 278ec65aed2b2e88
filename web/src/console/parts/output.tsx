// What a program printed, with its colour codes rendered.

import Anser from "anser";
import type { ComponentChildren } from "preact";
import { useMemo } from "preact/hooks";
import { SHOWN_CHARACTERS } from "./basics";

/** Later colours are dropped, since each is an element. */
const MAX_COLOURED_PIECES = 5000;
/** Those that would hide or flash text are left out: a teacher must see all that was printed. */
const DECORATIONS = new Set(["bold", "dim", "italic", "underline", "strikethrough"]);

/** The 16 named colours are the theme's. The others are given as they are. */
function colour(name: string | null, exact: string | null): string | undefined {
  if (!name) return undefined;
  if (exact) return `rgb(${exact})`;
  const index = name.match(/^ansi-palette-(\d+)$/)?.[1];
  if (!index) return `var(--${name}, var(--${name.replace("bright-", "")}))`;
  return `rgb(${Anser.ansiToJson(`\x1b[38;5;${index}mx`).at(-1)?.fg})`;
}

/** Codes that move the cursor or erase. Anser drops the colour after one, and GCC prints one after every colour. */
// biome-ignore lint/suspicious/noControlCharactersInRegex: it is about them
const OTHER_CODES = /\x1b\[[\d;?]*[A-Za-ln-z]/g;

function render(text: string) {
  const pieces = Anser.ansiToJson(text.replace(OTHER_CODES, ""), {
    use_classes: true,
    remove_empty: true,
    hyperlinks: true,
  });
  return pieces.map((piece, index) => {
    if (!piece.was_processed || index >= MAX_COLOURED_PIECES) return piece.content;
    const names = piece.decorations.filter((name) => DECORATIONS.has(name)).map((name) => `ansi-${name}`);
    const style = { "--ink": colour(piece.fg, piece.fg_truecolor), "--paper": colour(piece.bg, piece.bg_truecolor) };
    return (
      <span key={index} class={["ansi", ...names].join(" ")} style={style}>
        {piece.content}
      </span>
    );
  });
}

type OutputProps = { label: string; text?: string | null; isCut?: boolean; tools?: ComponentChildren };

export function Output({ label, text, isCut, tools }: OutputProps) {
  const pieces = useMemo(() => render(text?.slice(0, SHOWN_CHARACTERS) ?? ""), [text]);
  if (!text) return null;
  return (
    <figure class="text" aria-label={label}>
      <figcaption class="row">
        <span class="grow">
          {label}
          {(isCut || text.length > SHOWN_CHARACTERS) && " (the start of it)"}
        </span>
        {tools}
      </figcaption>
      <pre>{pieces}</pre>
    </figure>
  );
}
