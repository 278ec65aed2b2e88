// How many cells a character takes. By itself xterm.js goes by Unicode 6, where an emoji has one.

import { UnicodeGraphemesAddon } from "@xterm/addon-unicode-graphemes";
import type { IUnicodeVersionProvider, Terminal } from "@xterm/xterm";

const WIDE_EMOJI = /^(?=\p{Extended_Pictographic})\p{Emoji_Presentation}$/u;
const FIRST_EMOJI_BLOCK = 0x1f300;
const GRINNING_FACE = 0x1f600;

/** The addon's table lacks the emoji of recent years. The browser knows them, and they behave like an old one. */
const asKnown = (codePoint: number) =>
  codePoint >= FIRST_EMOJI_BLOCK && WIDE_EMOJI.test(String.fromCodePoint(codePoint)) ? GRINNING_FACE : codePoint;

/** Gives each emoji two cells, also one that is made of several code points. */
export function setCharacterWidths({ unicode }: Terminal) {
  const register = (provider: IUnicodeVersionProvider) =>
    unicode.register({
      version: provider.version,
      wcwidth: (codePoint) => provider.wcwidth(asKnown(codePoint)),
      charProperties: (codePoint, preceding) => provider.charProperties(asKnown(codePoint), preceding),
    });
  // The addon does not export its tables, so it is given a stand-in to register them with.
  const standIn = { register, activeVersion: "" };
  new UnicodeGraphemesAddon().activate({ unicode: standIn } as unknown as Terminal);
  unicode.activeVersion = standIn.activeVersion;
}
