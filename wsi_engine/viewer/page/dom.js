// Elements, buttons and their keys. Names from the study go in as text, never as markup.

const shortcuts = new Map();

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** Return a button. While it is on the page and not hidden by a spot check, its key presses it. */
export function button(label, key, onclick) {
  const made = element("button", { type: "button", onclick }, label, ...(key ? [element("kbd", {}, key)] : []));
  if (key) shortcuts.set(key, [...(shortcuts.get(key) ?? []), made]);
  return made;
}

export function say(message) {
  byId("message").textContent = message;
}

export function prompt(status, buttons) {
  byId("status").textContent = status;
  if (buttons && byId("answers").firstChild !== buttons[0]) byId("answers").replaceChildren(...buttons);
}

const isOffered = (made) => made.isConnected && !made.closest(".blind .telling");

addEventListener("keydown", (event) => {
  const isUndo = (event.ctrlKey || event.metaKey) && event.key === "z";
  const isOther = event.ctrlKey || event.metaKey || event.altKey || event.repeat;
  if (event.target.matches("[type=search], dialog, dialog *") || (isOther && !isUndo)) return;
  const key = isUndo ? "u" : event.key === "Escape" ? "Esc" : event.key.toLowerCase();
  const found = shortcuts.get(key)?.find(isOffered);
  if (found) {
    event.preventDefault();
    found.click();
  }
});
