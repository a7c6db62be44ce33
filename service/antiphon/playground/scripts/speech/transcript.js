/**
 * @typedef {object} Word
 * @property {string} word  A keyword can hold spaces.
 * @property {number} start
 * @property {number} end
 * @property {number} confidence
 * @property {boolean} [joined]  No space comes before it.
 * @property {string} [speaker]
 */

/** What has been transcribed so far, of a file or a live stream. It only grows. */
export class Transcript {
  /** @type {Word[][]} A file's segments, or a stream's utterances. None is empty. */
  phrases = [];
  /** Text that is being spoken, and may still change. */
  tentative = "";
  /** @type {import("./options.js").Fields | null} The settings that the service has accepted. */
  fields = null;
  /** @type {string | null} The one that answered. */
  model = null;
  /** @type {string[]} */
  unspellable = [];
  /** @type {string[]} */
  warnings = [];
  /** @type {number | null} The share of a file that is done, if its length is known. */
  progress = null;
  /** @type {number | null} */
  duration = null;
  isLive = false;
  complete = false;

  get words() {
    return this.phrases.flat();
  }

  /** The time up to which it will get no more words. */
  get settledUntil() {
    return this.complete ? Infinity : (this.phrases.at(-1)?.at(-1).end ?? -Infinity);
  }

  /** Takes the notes of a file's result, or of a session's update. */
  note({ unspellable_keywords: unspellable, warnings }) {
    this.unspellable = unspellable ?? [];
    this.warnings = warnings ?? [];
  }
}

/** @param {Word[]} words */
export const textOf = (words) =>
  words
    .map(({ word, joined }) => (joined ? word : ` ${word}`))
    .join("")
    .trimStart();

/** A line for each phrase. One that begins a speaker's turn has the name, as the API writes it. */
export const linesOf = (phrases) =>
  phrases.map((phrase, number) => {
    const { speaker } = phrase[0];
    const isNew = speaker && speaker !== phrases[number - 1]?.[0].speaker;
    return (isNew ? `[${speaker}] ` : "") + textOf(phrase);
  });
