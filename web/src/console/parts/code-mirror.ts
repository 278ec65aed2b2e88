// The playground's editor. It is large, so it is loaded only there.

import { defaultKeymap, history, historyKeymap, indentWithTab } from "@codemirror/commands";
import { bracketMatching, HighlightStyle, indentUnit, StreamLanguage, syntaxHighlighting } from "@codemirror/language";
import { c, cpp, csharp, java, kotlin } from "@codemirror/legacy-modes/mode/clike";
import { javascript, typescript } from "@codemirror/legacy-modes/mode/javascript";
import { python } from "@codemirror/legacy-modes/mode/python";
import { shell } from "@codemirror/legacy-modes/mode/shell";
import { drawSelection, EditorView, keymap, lineNumbers } from "@codemirror/view";
import { tags } from "@lezer/highlight";

/** By the language's id. The other languages are plain text. */
const MODES = new Map(Object.entries({ bash: shell, c, cpp, csharp, java, javascript, kotlin, python, typescript }));

const colours = HighlightStyle.define([
  { tag: [tags.keyword, tags.meta], color: "var(--keyword)" },
  { tag: tags.string, color: "var(--good)" },
  { tag: [tags.number, tags.bool, tags.atom], color: "var(--warn)" },
  { tag: [tags.typeName, tags.standard(tags.variableName), tags.definition(tags.variableName)], color: "var(--info)" },
  { tag: tags.comment, color: "var(--muted)", fontStyle: "italic" },
]);

const theme = EditorView.theme({
  "&": { height: "100%" },
  "&.cm-focused": { outline: "none" },
  ".cm-scroller": { fontFamily: "var(--mono)", lineHeight: "1.55" },
  ".cm-content": { padding: "10px 0" },
  ".cm-cursor": { borderColor: "var(--text)" },
  ".cm-gutters": { background: "var(--surface)", color: "var(--muted)", border: "none", padding: "0 6px" },
  ".cm-selectionBackground": { background: "#5aa9c84d !important" },
});

/** Left to type over a selection, Chromium copies its colour into a style attribute, which the policy refuses. */
const typeOver = EditorView.domEventHandlers({
  beforeinput({ inputType, data }, view) {
    if (inputType !== "insertText" || !data || view.state.selection.main.empty) return false;
    view.dispatch(view.state.replaceSelection(data), { userEvent: "input.type", scrollIntoView: true });
    return true;
  },
});

export interface Setup {
  text: string;
  mode: string;
  changed(text: string): void;
}

/** In a shadow root CodeMirror adopts its style sheets, where in a document it would need an inline `<style>`. */
export function mount(host: HTMLElement, { text, mode, changed }: Setup): () => void {
  const root = host.shadowRoot ?? host.attachShadow({ mode: "open" });
  const parser = MODES.get(mode);
  const view = new EditorView({
    root,
    parent: root,
    doc: text,
    extensions: [
      theme,
      typeOver,
      lineNumbers(),
      history(),
      drawSelection(),
      bracketMatching(),
      indentUnit.of("    "),
      parser ? StreamLanguage.define(parser) : [],
      syntaxHighlighting(colours),
      // Ctrl-Enter is the page's, for Run.
      keymap.of([{ key: "Mod-Enter", run: () => true }, ...defaultKeymap, ...historyKeymap, indentWithTab]),
      EditorView.contentAttributes.of({ "aria-label": "Source code" }),
      EditorView.updateListener.of((update) => update.docChanged && changed(update.state.doc.toString())),
    ],
  });
  return () => view.destroy();
}
