// Turns a failure into the page's own words: what happened, and what to do next.
// The API's messages name its fields and settings, which the page's user has never seen.

import { ApiError } from "./api.js";
import { sentence } from "./format.js";

const BY_CODE = {
  unreachable: "The service cannot be reached. Check that it is running, and try again.",
  unreadable_file: "The browser can no longer read that file. Choose it again.",
  connection_lost: "The connection to the service broke. Try again once it is back.",
  socket_refused:
    "The live connection was refused. The service may be down or full, or a proxy may not pass " +
    "WebSockets. Try again in a moment.",
  invalid_api_key: "This service needs a valid API key. Give one with the key button.",
  lm_not_found: "That language model is no longer on the service. Choose another, and try again.",
  keyword_list_not_found: "That stored list is no longer on the service. Choose another.",
  model_not_found: "The service does not have that model. Choose another.",
  unsupported_language: "That model does not know the language. Choose another, or Automatic.",
  unsupported_task:
    "That model cannot translate. Choose one that can, such as whisper-small, or untick Translate.",
  no_speaker_model: "The service cannot tell speakers apart: Status says why. Set Speakers to Off.",
  context_length_exceeded:
    "This message is more than the model can read. Shorten it or the system prompt, or choose " +
    "another model.",
  no_speech: "No words were heard. Check the microphone, and say it again.",
  worker_lost: "The model stopped in the middle of its work. Try again in a moment.",
  session_idle: "The connection was closed after a long silence. Start again when you are ready.",
};

const TOKEN_LIMIT = "The service does not take that token limit. Lower it, or leave it empty.";

/** By the field at fault, for refusals that have no code. */
const BY_FIELD = [
  [/max_(output_)?tokens$/, () => TOKEN_LIMIT],
  [/temperature$/, () => "The temperature must be from 0 to 2. Change it, or leave it empty."],
  [/keywords$/, aboutKeywords],
  [/^messages\[/, aboutMessage],
  [/^file$/, (message) => `${sentence(message)} Choose another file.`],
];

/** @param {Error} error  One that is not the API's is already in the page's words. */
export function advice(error) {
  if (!(error instanceof ApiError)) return sentence(error.message);
  const { code, param, status, message } = error;
  if (Object.hasOwn(BY_CODE, code)) return BY_CODE[code];
  const explain = BY_FIELD.find(([field]) => field.test(param ?? ""))?.[1];
  return explain?.(message) ?? `${sentence(message)} ${nextStep(status)}`;
}

function aboutKeywords(message) {
  const most = message.match(/the ([\d,]+) allowed/)?.[1];
  if (!most) return null;
  return message.includes("keyword_length")
    ? `A keyword is longer than ${most} characters. Shorten it, or put commas between the terms.`
    : `The service takes at most ${most} keywords. Remove some, and apply them again.`;
}

function aboutMessage(message) {
  return `${sentence(message.replace(/^messages\S*: /, ""))} Edit the message, and send it again.`;
}

function nextStep(status) {
  if (status === 413) return "Send something smaller.";
  if (status === 429) return "Wait a moment, and try again.";
  if (status === 403) return "Ask whoever runs the service to allow it.";
  if (status >= 400 && status < 500) return "Change that, and try again.";
  return "Try again, or see Status if it goes on.";
}
