import { byId, element } from "../dom.js";
import { clock, percent } from "../format.js";
import { moveByKeys } from "./word-keys.js";

/** @typedef {import("./transcript.js").Word} Word */
/** @typedef {import("./comparison.js").Row} Row */

const SIDES = { plain: "Plain", steered: "Transcript" };

/** The rows of words. An update touches only what is new, so focus and selection survive it. */
export class WordRows {
  #box = byId("rows");
  /** @type {Row[]} */
  #rows = [];
  /** @type {Set<Word>} */
  #changed = new Set();
  /** @type {Map<Word, HTMLElement>} */
  #nodes = new Map();
  /** @type {WeakMap<Element, Word>} */
  #words = new WeakMap();
  #playing;
  #offerFocus;

  /** @param {(word: Word) => void} onHear  @param {(word: Word) => void} onPoint */
  constructor(onHear, onPoint) {
    const given =
      (act) =>
      ({ target }) =>
        this.#words.has(target) && act(this.#words.get(target));
    // Words are spans, because the text of buttons cannot be selected.
    this.#box.addEventListener("click", given(onHear));
    this.#box.addEventListener("focusin", given(onPoint));
    this.#box.addEventListener("pointerover", given(onPoint));
    this.#offerFocus = moveByKeys(this.#box);
  }

  clear() {
    this.#box.replaceChildren();
    this.#nodes.clear();
    this.#rows = [];
    this.#changed = new Set();
  }

  /** @param {Row[]} rows  @param {Set<Word>} changed */
  show(rows, changed) {
    rows.forEach((row, number) => {
      const node =
        this.#box.children[number] ?? this.#box.appendChild(emptyRow(row, rows[number - 1]));
      for (const side of Object.keys(SIDES)) {
        const [words, before] = [row[side], this.#rows[number]?.[side] ?? []];
        if (words.length === before.length && words[0] === before[0]) continue;
        const nodes = words.flatMap((word, at) => [
          this.#node(word, changed.has(word)),
          words[at + 1]?.joined ? "" : " ",
        ]);
        node.querySelector(`.${side}`).replaceChildren(...nodes);
      }
    });
    for (const word of changed.symmetricDifference(this.#changed)) {
      this.#mark(word, changed.has(word));
    }
    [this.#rows, this.#changed] = [rows, changed];
    this.#offerFocus();
  }

  /** Lights the word that is being said at this time, if any. */
  follow(seconds) {
    const begun = (word) => seconds !== null && word?.start <= seconds;
    const word = this.#rows.findLast((row) => begun(row.steered[0]))?.steered.findLast(begun);
    const node = word && seconds < word.end + 0.3 ? this.#nodes.get(word) : undefined;
    if (node === this.#playing) return;
    this.#playing?.classList.remove("playing");
    node?.classList.add("playing");
    this.#playing = node;
  }

  reveal(word) {
    this.#nodes.get(word).scrollIntoView({ block: "center" });
  }

  /** Whether any of a phrase is in the user's selection. */
  isSelected(phrase) {
    const [selection, cell] = [getSelection(), this.#nodes.get(phrase[0])?.parentElement];
    return Boolean(cell) && !selection.isCollapsed && selection.containsNode(cell, true);
  }

  #node(word, changed) {
    if (!this.#nodes.has(word)) {
      const node = element("span", { className: "word", role: "button", tabIndex: -1 }, word.word);
      node.style.setProperty("--uncertainty", (1 - word.confidence).toFixed(3));
      this.#nodes.set(word, node);
      this.#words.set(node, word);
      this.#mark(word, changed);
    }
    return this.#nodes.get(word);
  }

  #mark(word, changed) {
    const node = this.#nodes.get(word);
    if (!node) return;
    node.classList.toggle("changed", changed);
    node.ariaDescription = `${percent(word.confidence)} sure${changed ? ", changed" : ""}`;
  }
}

function emptyRow({ steered, plain }, before) {
  const cells = Object.entries(SIDES).map(([className, ariaLabel]) =>
    element("p", { className, role: "group", ariaLabel }),
  );
  const time = element("span", { className: "time" }, clock((steered[0] ?? plain[0]).start));
  const speaker = steered[0]?.speaker;
  const isNew = speaker && speaker !== before?.steered[0].speaker;
  const name = isNew && element("h3", { className: "speaker" }, `Speaker ${speaker}`);
  if (name) name.style.setProperty("--number", speaker.codePointAt(0) - "A".codePointAt(0));
  return element("div", { className: "row" }, name, time, ...cells);
}
