import { Entry, newId } from "../library.js";

/**
 * A question and its answer.
 * @typedef {object} Turn
 * @property {string} id
 * @property {string} text
 * @property {import("./attachments.js").Image[]} images
 * @property {File | null} speech  Once it has been transcribed, it is part of `text` instead.
 * @property {boolean} spoken
 * @property {string} model
 * @property {string} answer
 * @property {string} unheard  The rest of a spoken answer that was interrupted.
 * @property {{title: string, text: string}[]} asides  Its thinking, and its use of plugins.
 * @property {string} note
 * @property {boolean} busy
 */

const LONGEST_TITLE = 80;

/** A question is stored before it is sent, and stays whether or not it is answered. */
export class Conversation extends Entry {
  /** @type {Turn[]} */
  turns = [];
  /** @type {import("./subject.js").Subject | null} */
  subject = null;
  /** Whether the model may do without the oldest turns. */
  truncates = false;
  #isNamed = false;

  constructor(heading) {
    super("conversation", heading);
  }

  restore(parts) {
    const turns = [...parts].filter(([name]) => name.startsWith("turn-")).map(([, turn]) => turn);
    this.turns = turns.map((turn) =>
      turn.busy ? { ...turn, busy: false, note: turn.answer && "Cut off" } : turn,
    );
    this.subject = parts.get("subject") ?? null;
    this.truncates = parts.get("truncates") ?? false;
    this.#isNamed = Boolean(this.subject) || turns.some(({ text }) => text);
  }

  /** The turns that a model is told of. */
  get history() {
    return this.turns.filter(({ answer }) => answer);
  }

  setSubject(subject) {
    [this.subject, this.title, this.#isNamed] = [subject, `About ${subject.title}`, true];
    this.save("subject", subject);
    this.#changed(null);
  }

  allowTruncation() {
    this.save("truncates", (this.truncates = true));
  }

  /** @returns {Turn} */
  add({ text = "", images = [], speech = null, spoken = Boolean(speech) }, model) {
    const question = { id: `turn-${newId()}`, text, images, speech, spoken };
    const turn = { ...question, model, answer: "", unheard: "", asides: [], note: "", busy: true };
    this.turns.push(turn);
    this.update(turn);
    return turn;
  }

  /** @param {Turn} turn  @param {Partial<Turn>} changes */
  update(turn, changes = {}) {
    if (!this.turns.includes(turn)) return;
    Object.assign(turn, changes);
    if (!this.#isNamed) {
      this.#isNamed = Boolean(turn.text);
      this.title = turn.text.slice(0, LONGEST_TITLE) || (turn.spoken ? "Spoken" : "An image");
    }
    this.save(turn.id, turn);
    this.#changed(turn);
  }

  remove(turn) {
    this.turns = this.turns.filter((other) => other !== turn);
    this.save(turn.id, undefined);
    this.#changed(null);
  }

  #changed(turn) {
    this.dispatchEvent(new CustomEvent("change", { detail: turn }));
  }
}
