import { byId, setText } from "../dom.js";
import { Follower } from "../follow.js";
import { count, percent, sentence } from "../format.js";
import { alignRows, changedWords } from "./comparison.js";
import { keywordEffects } from "./effects.js";
import { LiveJob } from "./job.js";
import { describeJargon, describeModel, inUse } from "./options.js";
import { KeywordSummary } from "./summary.js";
import { WordRows } from "./words.js";

const WORD_HINT = "Click a word to hear it";

/** The card that shows a recording: its state, its words and its footer. */
export class Result {
  #service;
  #summary;
  #follower;
  #recording = null;
  #transcript = null;

  /**
   * @param {import("../service.js").Service} service
   * @param {(word: import("./transcript.js").Word) => void} onHear
   */
  constructor(service, onHear) {
    this.#service = service;
    this.rows = new WordRows(onHear, ({ word, start, confidence }) => {
      byId("word-facts").textContent =
        `${word} · ${percent(confidence)} sure · ${start.toFixed(2)} s`;
    });
    this.#summary = new KeywordSummary((word) => {
      this.rows.reveal(word);
      onHear(word);
    });
    this.#follower = new Follower(byId("transcript"), () => Boolean(this.#recording?.recorder));
  }

  /** @param {import("./recording.js").Recording | null} recording */
  show(recording) {
    const isAnother = recording !== this.#recording;
    this.#recording = recording;
    byId("speech-welcome").hidden = Boolean(recording);
    byId("source").hidden = byId("outcome").hidden = !recording;
    if (!recording) return;

    const { result, job, recorder, file } = recording;
    const { steered, plain } = result;
    if (steered !== this.#transcript) {
      this.#transcript = steered;
      this.rows.clear();
      setText(byId("word-facts"), WORD_HINT);
    }
    const changes = this.#showWords(result);
    if (isAnother && recorder) this.#follower.start();
    else if (isAnother) byId("transcript").scrollTop = 0;
    else if (recorder) this.#follower.keepUp();

    const fields = steered.fields && inUse(steered, this.#service.models);
    setText(byId("source-name"), recording.title);
    setText(byId("made-with"), fields ? describeModel(fields) : "");
    setText(byId("steered-with"), fields ? describeJargon(fields) : "");
    setText(byId("speech-state"), state(recording, changes));
    setText(byId("speech-cautions"), steered.warnings.map(sentence).join("\n"));
    byId("speech-stop").hidden = !job?.running && !recorder;
    // Stop waits for a live stream's last words, so giving those up has another name.
    setText(byId("speech-stop-label"), !recorder && job instanceof LiveJob ? "Cancel" : "Stop");
    byId("resume").hidden = Boolean(job?.running || recorder) || steered.complete || !file;
    byId("player").hidden = byId("download-audio").hidden = !file && !recorder;
    showProgress(recorder ? null : job);

    for (const button of byId("downloads").querySelectorAll("[data-format]")) {
      button.disabled = !steered.phrases.length;
    }
    byId("ask-about").disabled = !steered.phrases.length;
    byId("ask-about").hidden = !this.#service.has("chat");
    byId("partial").hidden = steered.complete || !steered.phrases.length;
    byId("changed-key").hidden = !plain;
  }

  /** @returns {number} How many differ. */
  #showWords({ steered, plain }) {
    const [added, removed] = plain
      ? [changedWords(steered, plain), changedWords(plain, steered)]
      : [new Set(), new Set()];
    const changed = added.union(removed);
    const rows = alignRows(steered, plain);
    this.rows.show(rows, changed);
    const effects = keywordEffects(steered.fields?.keywords ?? [], rows, changed);
    this.#summary.show(effects, { steered, plain });
    byId("transcript").classList.toggle("comparing", Boolean(plain));
    byId("heads").hidden = !steered.fields;
    setText(byId("tentative"), steered.tentative);
    byId("tentative-row").hidden = !steered.tentative;
    return added.size || removed.size;
  }
}

function showProgress(job) {
  const bar = byId("progress");
  bar.hidden = !job?.running;
  if (bar.hidden || job.steered.progress === null) bar.removeAttribute("value");
  else bar.value = Math.min(job.steered.progress, job.plain?.progress ?? 1);
}

function state({ recorder, job, result }, changes) {
  const { steered, plain } = result;
  if (recorder) return job && !job.running ? "Still recording, with no words…" : "Listening…";
  if (job?.running) {
    if (job.steered.complete) return "Comparing…";
    return result !== job && steered.phrases.length ? "Transcribing again…" : "Transcribing…";
  }
  const words = count(steered.words.length, "word");
  if (!steered.complete)
    return steered.phrases.length ? `Stopped after ${words}` : "Not transcribed";
  if (!steered.phrases.length) return "No speech was heard";
  return plain?.complete ? `${words}, ${changes || "none"} changed` : words;
}
