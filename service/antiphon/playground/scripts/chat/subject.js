// A transcript that a conversation is about. It goes to the model after the system prompt.

import { getJson } from "../api.js";
import { clock } from "../format.js";

/**
 * @typedef {object} Subject
 * @property {string} title
 * @property {string[]} lines
 * @property {number[]} ends  When each line ends, in seconds.
 * @property {number} [linesRead]  How many the model had room for, when it was last asked.
 */

const SHARE_OF_CONTEXT = 0.7; // the rest is for questions and answers

/** @param {import("./conversation.js").Conversation} conversation */
export async function instructions(conversation, { model, system }, signal) {
  const { subject } = conversation;
  if (!subject) return system;
  const linesRead = await linesThatFit(subject.lines, model, signal);
  if (linesRead !== subject.linesRead) conversation.setSubject({ ...subject, linesRead });
  const text = subject.lines.slice(0, linesRead).join("\n");
  const task = "Answer the user's questions from this transcript of a recording.";
  return [system, task, `Transcript:\n${text}`].filter(Boolean).join("\n\n");
}

async function linesThatFit(lines, model, signal) {
  const prompt = lines.join("\n");
  const { count, max_model_len } = await getJson("tokenize", { body: { model, prompt }, signal });
  let room = (prompt.length * SHARE_OF_CONTEXT * max_model_len) / count; // in characters
  const firstLeftOut = lines.findIndex((line) => (room -= line.length + 1) < -1);
  return firstLeftOut < 0 ? lines.length : Math.max(1, firstLeftOut);
}

/** @param {Subject} subject */
export function shortfall({ lines, ends, linesRead = lines.length }) {
  if (linesRead === lines.length) return "";
  return (
    `The model has room only for the words up to ${clock(ends[linesRead - 1])}. ` +
    "To ask about a later part, select it in the transcript and press Ask."
  );
}
