import { element, setText } from "../dom.js";

/** @typedef {import("./conversation.js").Turn} Turn */
/** @typedef {Record<"retry" | "edit" | "discard", (turn: Turn) => void>} TurnActions */

/** A question and its answer, on the page. The answer is shown as the plain text that it is. */
export class TurnView {
  #turn;
  #actions;
  #asked = element("p", { className: "text" });
  #asides = element("div", { className: "steps" });
  #text = element("p", { className: "text" });
  #unheard = element("p", { className: "unheard", title: "Not spoken, and not remembered" });
  #note = element("p", { className: "hint" });
  #remedies = element("div", { className: "remedies" });
  #answer;

  /** @param {Turn} turn  @param {TurnActions} actions */
  constructor(turn, actions) {
    [this.#turn, this.#actions] = [turn, actions];
    const images = turn.images.map(({ url, name }) => element("img", { src: url, alt: name }));
    const asker = element("h3", {}, turn.spoken ? "You, spoken" : "You");
    const parts = [this.#asides, this.#text, this.#unheard, this.#note, this.#remedies];
    const answerer = element("h3", {}, turn.model);
    this.#answer = element("article", { className: "message answer" }, answerer, ...parts);
    this.node = element(
      "div",
      { className: "turn" },
      element("article", { className: "message question" }, asker, ...images, this.#asked),
      this.#answer,
    );
    this.show();
  }

  show() {
    const { text, speech, answer, unheard, asides, note, busy } = this.#turn;
    const isUnanswered = !busy && !answer;
    const isTranscribing = busy && this.#turn.spoken && (speech || !text);
    setText(this.#asked, [text, isTranscribing && "…"].filter(Boolean).join("\n"));
    asides.forEach(({ title, text }, number) => {
      const node = this.#asides.children[number] ?? this.#asides.appendChild(aside(title));
      growText(node.lastChild, text);
    });
    growText(this.#text, answer);
    setText(this.#unheard, unheard);
    setText(this.#note, note || (isUnanswered ? "Not answered" : ""));
    this.#answer.ariaBusy = String(busy);
    if (!isUnanswered) this.#remedies.replaceChildren();
    else if (!this.#remedies.hasChildNodes()) this.#offerRemedies();
  }

  #offerRemedies() {
    const turn = this.#turn;
    const button = (label, act) =>
      element("button", { className: "button small", onclick: () => act(turn) }, label);
    const { retry, edit, discard } = this.#actions;
    this.#remedies.append(
      button("Ask again", retry),
      turn.speech ? button("Discard", discard) : button("Edit", edit),
    );
    if (!turn.speech) return;
    const src = URL.createObjectURL(turn.speech);
    this.#asked.after(element("audio", { src, controls: true, ariaLabel: "What you said" }));
  }
}

const aside = (title) =>
  element("details", {}, element("summary", {}, title), element("p", { className: "text" }));

/** Appends where it can, so that a selection survives. */
function growText(node, text) {
  const shown = node.textContent;
  if (!text.startsWith(shown)) node.textContent = text;
  else if (text !== shown) node.append(text.slice(shown.length));
}
