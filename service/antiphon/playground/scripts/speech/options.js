// What a transcription is asked for, apart from the form that asks.

import { count, languageName } from "../format.js";

/**
 * The API's fields. A null leaves one to the service.
 * @typedef {object} Fields
 * @property {string} model
 * @property {string | null} language
 * @property {"written" | "verbatim" | null} text_format
 * @property {string | null} lm
 * @property {string | null} keyword_list
 * @property {string[]} keywords
 * @property {string | null} speakers
 * @property {boolean} translate  Chooses the route.
 */

/** @typedef {{fields: Fields, compares: boolean, models: import("../service.js").Model[]}} Options */

export const NONE = "none";

/** The settings that made a transcript, with the defaults of the model that answered. */
export function inUse({ fields, model }, models) {
  const defaults = models.find(({ id }) => id === model);
  return {
    ...fields,
    model: model ?? fields.model,
    lm: fields.lm ?? defaults?.default_lm ?? NONE,
    keyword_list: fields.keyword_list ?? defaults?.default_keyword_list ?? NONE,
  };
}

/** The same with no jargon, or null if there was none. */
export function plainFields(fields) {
  if (fields.lm === NONE && fields.keyword_list === NONE && !fields.keywords.length) return null;
  return { ...fields, lm: NONE, keyword_list: NONE, keywords: [], speakers: null };
}

export const needsFile = ({ speakers, translate }) => Boolean(speakers) || translate;

/** @param {Fields} fields */
export function describeModel({ model, language, translate, text_format }) {
  const notes = [language && languageName(language), translate && "translated into English"];
  return [model, ...notes, text_format].filter(Boolean).join(" · ");
}

/** @param {Fields} fields */
export function describeJargon({ lm, keywords, keyword_list: list }) {
  const terms = keywords.length ? count(keywords.length, "keyword") : "no keywords";
  return `${lm === NONE ? "no" : lm} LM, ${terms}${list === NONE ? "" : `, the list ${list}`}`;
}
