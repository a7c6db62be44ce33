import { events } from "../api.js";

/**
 * Fills `transcript` as the service works through a file.
 * @param {File} file
 * @param {import("./options.js").Fields} fields
 * @param {import("./transcript.js").Transcript} transcript
 * @param {{signal: AbortSignal, onChange: () => void}} watcher
 */
export async function transcribeFile(file, fields, transcript, { signal, onChange }) {
  const { keywords, translate, ...others } = fields;
  const body = new FormData();
  body.set("response_format", "verbose_json");
  body.set("stream", "true");
  for (const [name, value] of Object.entries(others)) if (value) body.set(name, value);
  for (const keyword of keywords) body.append("keywords[]", keyword);
  body.set("file", file);

  const path = translate ? "v1/audio/translations" : "v1/audio/transcriptions";
  for await (const event of events(path, { body, signal })) {
    [transcript.fields, transcript.model] = [fields, event.model];
    if (event.type === "transcript.text.delta") {
      transcript.phrases.push(...phrasesOf(event));
      transcript.progress = event.duration
        ? Math.min(1, event.seconds_done / event.duration)
        : null;
    } else if (event.type === "transcript.text.done") {
      transcript.note(event.result);
      transcript.duration = event.result.duration;
      transcript.complete = true;
    }
    onChange();
  }
}

/** A delta's words, cut where its segments begin. */
function phrasesOf({ segments, words }) {
  const phrases = segments.map(() => []);
  let number = 0;
  for (const word of words) {
    while (segments[number + 1]?.start <= word.start) number++;
    phrases[number].push(word);
  }
  return phrases.filter((phrase) => phrase.length);
}
