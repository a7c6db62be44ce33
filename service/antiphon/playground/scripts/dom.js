// Builds the page's elements. A string always becomes text: nothing here parses markup.

const DOUBLE_CLICK_MS = 400;
const DOUBLE_CLICK_PIXELS = 6;

/** @returns {any} */
export const byId = (id) => document.getElementById(id);

/**
 * @param {string} tag
 * @param {Record<string, unknown>} properties
 * @param {...(Node | string | false | null | undefined)} children  Empty ones are left out.
 */
export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

/** One of the symbols in index.html. */
export function icon(name) {
  const namespace = "http://www.w3.org/2000/svg";
  const svg = document.createElementNS(namespace, "svg");
  svg.classList.add("icon");
  svg.appendChild(document.createElementNS(namespace, "use")).setAttribute("href", `#icon-${name}`);
  return svg;
}

/** A screen reader repeats a live region whenever it is written, so the same text is not. */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/** A button's first click often puts another in its place, which the second must not press. */
export function ignoreDoubleClicks() {
  let first = null;
  const ignore = (event) => {
    const button = event.target.closest("button:not(.effect)");
    if (!button || !event.detail) return;
    const { timeStamp: time, clientX: x, clientY: y } = event;
    const label = button.textContent;
    // Not every browser counts a click as the second if what is under the pointer has changed.
    const isSwapped =
      first &&
      label !== first.label &&
      time - first.time < DOUBLE_CLICK_MS &&
      Math.hypot(x - first.x, y - first.y) < DOUBLE_CLICK_PIXELS;
    first = { time, x, y, label };
    if (event.detail < 2 && !isSwapped) return;
    event.preventDefault();
    event.stopPropagation();
  };
  addEventListener("click", ignore, { capture: true });
}

/** Enter submits the text area's form, and Shift+Enter starts a line. */
export function submitOnEnter(textarea) {
  textarea.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    textarea.form.requestSubmit();
  });
}
