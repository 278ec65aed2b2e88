// The keys that a phone's keyboard lacks.

const KEYS = [
  { label: "Ctrl-C", keys: "\x03" },
  { label: "Ctrl-D", keys: "\x04" },
  { label: "Esc", keys: "\x1b" },
  { label: "Tab", keys: "\t" },
  { label: "←", name: "Left", keys: "\x1b[D" },
  { label: "↑", name: "Up", keys: "\x1b[A" },
  { label: "↓", name: "Down", keys: "\x1b[B" },
  { label: "→", name: "Right", keys: "\x1b[C" },
];

/** A row of buttons, which start out disabled. The style sheet shows it on touch screens and narrow windows. */
export function makeKeyBar(press: (keys: string) => void): HTMLFieldSetElement {
  const bar = document.createElement("fieldset");
  bar.part.add("keys");
  bar.ariaLabel = "Keys";
  bar.disabled = true;
  for (const { label, name = label, keys } of KEYS) {
    const button = document.createElement("button");
    // Whoever has a Tab key has these keys too.
    Object.assign(button, { type: "button", textContent: label, ariaLabel: name, tabIndex: -1 });
    button.addEventListener("click", () => press(keys));
    bar.append(button);
  }
  // The focus stays in the terminal, or the phone would close its keyboard.
  bar.addEventListener("mousedown", (event) => event.preventDefault());
  return bar;
}
