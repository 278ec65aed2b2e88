// The learner's page, or with #watch=KEY a tutor's. It gets URLs from its server, and never a token.

/** @type {(selector: string) => any} */
const find = (selector) => document.querySelector(selector);
/** @type {import("../../web/src/terminal/element").TidepoolTerminal} */
const terminal = find("tidepool-terminal");
const [controls, editor, result, preview] = ["fieldset", "textarea", "output", "iframe"].map(find);

/** @type {(action: string, body: object) => Promise<void>} */
const ask = async (action, body) => {
  controls.disabled = true;
  result.value = "";
  try {
    const headers = { "content-type": "application/json" };
    const response = await fetch(action, { method: "POST", headers, body: JSON.stringify(body) });
    if (!response.ok) throw new Error(await response.text());
    show(await response.json());
  } catch (error) {
    result.value = /** @type {Error} */ (error).message;
  }
  controls.disabled = false;
};

/** @param {Record<string, string | undefined>} answer */
function show({ code, watchKey, message, previewUrl, websocketUrl }) {
  if (code !== undefined) editor.value = code;
  if (watchKey) find("#watch").hash = `watch=${watchKey}`;
  if (message) result.value = message;
  if (previewUrl) Object.assign(preview, { src: previewUrl, hidden: false });
  if (!websocketUrl) return;
  terminal.clear();
  terminal.websocketUrl = websocketUrl;
  terminal.focus();
}

const key = new URLSearchParams(location.hash.slice(1)).get("watch");
if (key) {
  controls.hidden = true;
  // Follows the learner from one program to the next.
  const follow = async () => {
    if (!["connecting", "running", "reconnecting"].includes(terminal.state)) await ask("watch", { key });
    setTimeout(follow, 1000);
  };
  follow();
} else {
  for (const button of document.querySelectorAll("button")) {
    const draft = () => ({ code: editor.value, cols: terminal.cols, rows: terminal.rows });
    button.addEventListener("click", () => ask(button.name, draft()));
  }
  ask("open", {});
}
