import { request } from "../api.js";
import { save } from "../files.js";
import { linesOf } from "./transcript.js";

const LONGEST_PHRASE = 100; // in words: the most that `/v1/subtitles` takes

/**
 * Saves the words that are shown. The service writes subtitles, with no new pass over the audio.
 * @param {import("./recording.js").Recording} recording
 * @param {"srt" | "vtt" | "txt"} format
 */
export async function downloadWords({ file, recorder, title, result: { steered } }, format) {
  const stem = (recorder ? "recording" : (file?.name ?? title)).replace(/(?<=.)\.[^.]*$/, "");
  const marks = [steered.fields.translate && "en", !steered.complete && "partial"];
  const name = [stem, ...marks, format].filter(Boolean).join(".");
  save(format === "txt" ? text(steered) : await subtitles(steered, format), name);
}

/** @param {import("./recording.js").Recording} recording */
export function downloadAudio({ file, recorder }) {
  if (recorder) save(recorder.file(), "recording.partial.wav");
  else save(file, file.name);
}

function text({ phrases }) {
  return new Blob([linesOf(phrases).join("\n"), "\n"], { type: "text/plain" });
}

async function subtitles({ phrases, duration }, format) {
  const body = {
    phrases: phrases.flatMap(inPieces),
    // The last word's last frame can reach a little past the end of the audio.
    duration: duration && Math.max(duration, phrases.at(-1)?.at(-1).end ?? 0),
    response_format: format,
  };
  return (await request("v1/subtitles", { body })).blob();
}

function inPieces(phrase) {
  const pieces = Math.ceil(phrase.length / LONGEST_PHRASE);
  const border = (number) => Math.round((number * phrase.length) / pieces);
  return Array.from({ length: pieces }, (_, n) => phrase.slice(border(n), border(n + 1)));
}
