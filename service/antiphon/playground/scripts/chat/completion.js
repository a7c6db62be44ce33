// Answers one turn through Chat Completions.

import { events } from "../api.js";
import { readAsDataUrl } from "../files.js";
import { count } from "../format.js";
import { instructions } from "./subject.js";

/** @typedef {import("./conversation.js").Turn} Turn */

/**
 * @param {import("./conversation.js").Conversation} conversation
 * @param {Turn} turn
 * @param {import("./settings.js").Settings} settings
 * @param {AbortSignal} signal
 */
export async function complete(conversation, turn, settings, signal) {
  let [began, tokens, finishReason] = [0, 0, null];
  try {
    const body = await requestBody(conversation, turn, settings, signal);
    for await (const chunk of events("v1/chat/completions", { body, signal })) {
      const [choice] = chunk.choices;
      takeChunk(turn, chunk.transcripts ?? [], choice?.delta ?? {});
      if (turn.answer || turn.asides.length) began ||= performance.now();
      finishReason = choice?.finish_reason ?? finishReason;
      tokens = chunk.usage?.completion_tokens ?? tokens;
      conversation.update(turn);
    }
    const seconds = (performance.now() - began) / 1000;
    const notes = [
      finishReason === "length" && "Reached the token limit",
      count(tokens, "token"),
      began && tokens > 10 && `${Math.round((tokens - 1) / seconds)} a second`,
    ];
    turn.note = notes.filter(Boolean).join(" · ");
  } catch (error) {
    if (turn.answer) turn.note = signal.aborted ? "Stopped" : "Cut off";
    throw error;
  } finally {
    conversation.update(turn, { busy: false });
  }
}

async function requestBody(conversation, turn, settings, signal) {
  const { model, temperature, max_tokens } = settings;
  const system = await instructions(conversation, settings, signal);
  const messages = system ? [{ role: "system", content: system }] : [];
  for (const earlier of conversation.history) {
    messages.push(await message(earlier), { role: "assistant", content: earlier.answer });
  }
  messages.push(await message(turn));
  const truncation = conversation.truncates ? "auto" : undefined;
  const streaming = { stream: true, stream_options: { include_usage: true } };
  return { model, temperature, max_tokens, messages, truncation, ...streaming };
}

function takeChunk(turn, transcripts, { content, reasoning_content, plugin_steps = [] }) {
  for (const { text } of transcripts) {
    // Audio that stayed in the history would be transcribed again in every turn.
    turn.text = [turn.text, text].filter(Boolean).join("\n");
    turn.speech = null;
  }
  if (reasoning_content) {
    if (turn.asides.at(-1)?.title !== "Thinking") turn.asides.push({ title: "Thinking", text: "" });
    turn.asides.at(-1).text += reasoning_content;
  }
  for (const step of plugin_steps) {
    const title = `${step.failed ? "Failed to use" : "Used"} ${step.name}`;
    turn.asides.push({ title, text: `${step.arguments}\n${step.result}` });
  }
  turn.answer += content ?? "";
}

async function message({ text, images, speech }) {
  if (!images.length && !speech) return { role: "user", content: text };
  const content = images.map(({ url }) => ({ type: "image_url", image_url: { url } }));
  if (text) content.push({ type: "text", text });
  if (speech) {
    const [, data] = (await readAsDataUrl(speech)).split(",");
    content.push({ type: "input_audio", input_audio: { data, format: "wav" } });
  }
  return { role: "user", content };
}
