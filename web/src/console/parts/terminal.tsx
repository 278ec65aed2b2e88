import type { RefObject } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import type { TidepoolTerminal } from "../../terminal/element";
import { socketUrl } from "../api";

declare module "preact" {
  namespace JSX {
    interface IntrinsicElements {
      "tidepool-terminal": { ref: RefObject<TidepoolTerminal | null> };
    }
  }
}

/** One prompt and one stream, in whichever shell the image has. */
export const SHELL = 'exec 2>&1; exec "$(command -v bash || echo sh)" -i';

/** The embeddable terminal, as a platform would use it. `endings` counts the programs that have ended. */
export function useTerminal() {
  const ref = useRef<TidepoolTerminal>(null);
  const [running, setRunning] = useState(false);
  const [endings, setEndings] = useState(0);
  useLayoutEffect(() => {
    ref.current?.addEventListener("tidepool-state", ({ detail: { state } }) => {
      const isRunning = ["connecting", "running", "reconnecting"].includes(state);
      setRunning(isRunning);
      if (!isRunning) setEndings((before) => before + 1);
    });
  }, []);

  /** On a phone the terminal is below the fold, where a start would go unseen. */
  const reveal = () => ref.current?.scrollIntoView({ block: "nearest" });
  const open = async (path: string, body: object) => {
    const terminal = ref.current;
    if (!terminal) return;
    const url = await socketUrl(path, body);
    terminal.clear();
    terminal.websocketUrl = url;
    terminal.focus();
    reveal();
  };
  const start = (path: string, execution: object) =>
    open(path, { ...execution, cols: ref.current?.cols, rows: ref.current?.rows });
  const watch = (path: string) => open(path, { mode: "watch" });
  return {
    view: <tidepool-terminal ref={ref} />,
    running,
    endings,
    start,
    watch,
    reveal,
    stop: () => ref.current?.stop(),
  };
}
