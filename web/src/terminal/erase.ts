import type { Terminal } from "@xterm/xterm";

const TAB_WIDTH = 8;

/**
 * The escape sequences that take `character` back, if it is the last thing before the cursor.
 * Only the screen knows how many cells it took, and whether the line wrapped there.
 */
export function erasure({ buffer: { active: buffer }, cols }: Terminal, character: string): string {
  let [x, y] = [buffer.cursorX, buffer.cursorY];
  const line = () => buffer.getLine(buffer.baseY + y);
  const cellBefore = () => (x > 0 ? line()?.getCell(x - 1) : undefined);
  const isBlankBefore = () => cellBefore()?.getChars() === "" && cellBefore()?.getWidth() === 1;
  const moveHere = () => `\x1b[${y + 1};${x + 1}H`;

  if (x === 0 && y > 0 && line()?.isWrapped) {
    [x, y] = [cols, y - 1];
    // A wide character that did not fit has left the last cell empty.
    if (isBlankBefore()) x--;
  }
  if (character === "\t") {
    const stop = Math.floor((x - 1) / TAB_WIDTH) * TAB_WIDTH;
    while (x > stop && isBlankBefore()) x--;
    return moveHere();
  }
  const end = x;
  let erased = "";
  for (; x > 0 && erased.length < character.length; x--) erased = (cellBefore()?.getChars() ?? "") + erased;
  // Otherwise the program has written since, and its output stays.
  return erased === character ? `${moveHere()}\x1b[${end - x}X` : "";
}
