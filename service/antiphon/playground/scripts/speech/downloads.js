import { request } from "../api.js";
import { save } from "../files.js";

const LONGEST_PHRASE = 100; // in words: the most that `/v1/subtitles` takes

/**
 * Saves the words that are shown. The service writes subtitles, without hearing the audio again.
 * @param {import("./transcript.js").Transcript} transcript
 * @param {string} audioName
 * @param {"srt" | "vtt" | "txt"} format
 */
export async function download(transcript, audioName, format) {
  const blob = format === "txt" ? text(transcript) : await subtitles(transcript, format);
  save(blob, `${audioName.replace(/(?<=.)\.[^.]*$/, "")}.${format}`);
}

function text({ phrases }) {
  const spaced = ({ word, joined }) => (joined ? word : ` ${word}`);
  const lines = phrases.map((phrase) => `${phrase.map(spaced).join("").trimStart()}\n`);
  return new Blob(lines, { type: "text/plain" });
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
