// Sets two transcripts of the same audio side by side. Their words' times align them, so the work
// grows only with their length.

/** @typedef {import("./transcript.js").Transcript} Transcript */
/** @typedef {import("./transcript.js").Word} Word */
/** @typedef {{steered: Word[], plain: Word[]}} Row */

// Two searches can place the same short word a few frames apart.
const SLACK_SECONDS = 0.1;

/** @type {Map<string, string[]>} */
const bareForms = new Map();

/**
 * A row for each phrase of `steered`, with the plain words of the same stretch of time.
 * @param {Transcript} steered
 * @param {Transcript | null} plain
 * @returns {Row[]}
 */
export function alignRows(steered, plain) {
  const words = plain?.words ?? [];
  const phrases = steered.phrases;
  if (!phrases.length)
    return steered.complete && words.length ? [{ steered: [], plain: words }] : [];
  let taken = 0;
  return phrases.map((phrase, number) => {
    const next = phrases[number + 1];
    const border = next ? (phrase.at(-1).end + next[0].start) / 2 : steered.settledUntil;
    const first = taken;
    while (taken < words.length && words[taken].start < border) taken++;
    return { steered: phrase, plain: words.slice(first, taken) };
  });
}

/**
 * The words of `one` that `other` does not have at that time. Case and punctuation do not count.
 * @param {Transcript} one
 * @param {Transcript} other
 * @returns {Set<Word>}
 */
export function changedWords(one, other) {
  const theirs = parts(other);
  const changed = new Set();
  let next = 0;
  for (const { text, word } of parts(one)) {
    if (word.end > other.settledUntil) break;
    while (theirs[next]?.word.end < word.start - SLACK_SECONDS) next++;
    let place = next;
    const overlaps = () => theirs[place]?.word.start <= word.end + SLACK_SECONDS;
    while (overlaps() && theirs[place].text !== text) place++;
    if (overlaps()) next = place + 1;
    else changed.add(word);
  }
  return changed;
}

/** The keyword "Le Havre" is one word, and matches the two plain words "le havre". */
function parts(transcript) {
  return transcript.words.flatMap((word) => bare(word.word).map((text) => ({ text, word })));
}

/** A text's words, with no case or punctuation. A long transcript asks for each many times. */
export function bare(text) {
  if (!bareForms.has(text)) {
    const letters = text.toLowerCase().replace(/[^\p{L}\p{M}\p{N}\s'’-]/gu, "");
    bareForms.set(text, letters.trim().split(/[\s-]+/));
  }
  return bareForms.get(text);
}
