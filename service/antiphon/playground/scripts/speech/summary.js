import { byId, element } from "../dom.js";

/** The strip above the words: what each keyword changed, and which ones changed nothing. */
export class KeywordSummary {
  #shown = "";
  #effects = [];
  #onChoose;

  /** @param {(word: import("./transcript.js").Word) => void} onChoose */
  constructor(onChoose) {
    this.#onChoose = onChoose;
  }

  /**
   * @param {import("./effects.js").Effect[]} effects
   * @param {{steered: import("./transcript.js").Transcript, plain: object | null}} result
   */
  show(effects, { steered, plain }) {
    this.#effects = effects;
    const idle = effects.filter(({ changes }) => !changes.length);
    const groups = Map.groupBy(idle, ({ keyword, found }) => {
      if (steered.unspellable.includes(keyword)) return "The model cannot spell";
      if (!found) return steered.complete ? "Not found" : "Not found so far";
      return plain?.complete ? "Already right" : "Found";
    });
    const notes = [...groups].map(([title, group]) => [
      title,
      group.map((e) => e.keyword).join(", "),
    ]);
    const changes = effects
      .filter(({ changes }) => changes.length)
      .map(({ keyword, changes }) => [keyword, changes[0].was, changes.length]);

    const shown = JSON.stringify([changes, notes]);
    if (shown === this.#shown) return; // so that focus stays
    this.#shown = shown;
    byId("effects").hidden = !effects.length;
    byId("effects").replaceChildren(
      ...changes.map((change) => this.#chip(...change)),
      ...notes.map(([title, names]) =>
        element("p", { className: "hint" }, `${title}: `, element("b", {}, names)),
      ),
    );
  }

  /** Each press goes to the keyword's next place. */
  #chip(keyword, was, times) {
    let presses = 0;
    const next = () => {
      const { changes } = this.#effects.find((effect) => effect.keyword === keyword);
      this.#onChoose(changes[presses++ % changes.length].word);
    };
    return element(
      "button",
      { className: "effect", title: "Find it and play it", onclick: next },
      was && element("del", {}, was),
      was ? " → " : "+ ",
      element("ins", {}, keyword),
      times > 1 && ` ×${times}`,
    );
  }
}
