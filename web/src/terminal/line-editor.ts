export interface Ends {
  echo(text: string): void;
  /** Takes the echo of one character back. */
  erase(character: string): void;
  send(text: string): void;
  interrupt(): void;
  endInput(): void;
}

/** What the kernel does for a terminal, for an execution that has only pipes: echo, erase, Ctrl-C and Ctrl-D. */
export class LineEditor {
  readonly #ends: Ends;
  #line = "";

  constructor(ends: Ends) {
    this.#ends = ends;
  }

  type(keys: string) {
    // An arrow or function key, or the terminal's answer to a query.
    if (keys.startsWith("\x1b")) return;
    if (keys === "\x7f") this.#backspace();
    else if (keys === "\x03") this.#interrupt();
    else if (keys === "\x04") this.#flushOrEnd();
    else this.#insert(keys.replace(/[^\P{Cc}\r\t]/gu, ""));
  }

  #insert(text: string) {
    this.#ends.echo(text.replaceAll("\r", "\r\n"));
    const typed = this.#line + text.replaceAll("\r", "\n");
    const complete = typed.lastIndexOf("\n") + 1;
    this.#line = typed.slice(complete);
    if (complete > 0) this.#ends.send(typed.slice(0, complete));
  }

  /** Removes what a reader takes for one character, such as a flag or a letter with its accents. */
  #backspace() {
    const last = new Intl.Segmenter().segment(this.#line).containing(this.#line.length - 1);
    if (!last) return;
    this.#line = this.#line.slice(0, last.index);
    this.#ends.erase(last.segment);
  }

  #interrupt() {
    this.#ends.echo("^C");
    this.#line = "";
    this.#ends.interrupt();
  }

  #flushOrEnd() {
    if (this.#line) this.#ends.send(this.#line);
    else this.#ends.endInput();
    this.#line = "";
  }
}
