// What each keyword did to a transcript.

import { bare } from "./comparison.js";
import { textOf } from "./transcript.js";

/** @typedef {import("./transcript.js").Word} Word */
/** @typedef {{keyword: string, found: number, changes: {word: Word, was: string}[]}} Effect */

const letters = (text) =>
  bare(text)
    .join("")
    .replace(/['’]s$/, "");

/**
 * @param {string[]} keywords
 * @param {import("./comparison.js").Row[]} rows
 * @param {Set<Word>} changed  Of both sides.
 * @returns {Effect[]}
 */
export function keywordEffects(keywords, rows, changed) {
  const effects = keywords.map((keyword) => ({ keyword, found: 0, changes: [] }));
  const byLetters = Map.groupBy(effects, ({ keyword }) => letters(keyword));
  const longest = Math.max(0, ...[...byLetters.keys()].map((key) => key.length));
  for (const { steered, plain } of keywords.length ? rows : []) {
    const spelled = steered.map(({ word }) => letters(word));
    for (let first = 0; first < steered.length; first++) {
      let text = "";
      for (let last = first; last < steered.length && text.length < longest; last++) {
        text += spelled[last];
        for (const effect of byLetters.get(text) ?? []) {
          effect.found++;
          const words = steered.slice(first, last + 1);
          if (!words.some((word) => changed.has(word))) continue;
          // Two searches time a word differently, so it gets all the time between its neighbours.
          const place = [
            steered[first - 1]?.end ?? -Infinity,
            steered[last + 1]?.start ?? Infinity,
          ];
          const replaced = plain.filter((word) => changed.has(word) && isWithin(word, ...place));
          effect.changes.push({ word: words[0], was: textOf(replaced).replace(/[.,?!]$/, "") });
        }
      }
    }
  }
  return effects;
}

const isWithin = ({ start, end }, from, to) => from <= (start + end) / 2 && (start + end) / 2 <= to;
