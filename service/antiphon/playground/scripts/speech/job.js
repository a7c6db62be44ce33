// One pass over some audio: the steered transcript and, to compare it with, the plain one.

import { transcribeFile } from "./file.js";
import { LiveStream } from "./live.js";
import { inUse, plainFields } from "./options.js";
import { Transcript } from "./transcript.js";

/** @typedef {import("./options.js").Options} Options */
/** @typedef {{onChange: () => void, onError: (error: Error) => void}} Watcher */

const MOST_HELD_SECONDS = 20; // well within limits.idle_stream_seconds
const NO_COMPARISON = "the plain transcript to compare with failed. The other one is not affected";

class Job {
  steered = new Transcript();
  /** @type {Transcript | null} */
  plain = null;
  running = true;
  #abort = new AbortController();
  #comparing = null;
  #watcher;

  /** @param {Options} options  @param {Watcher} watcher */
  constructor(options, watcher) {
    this.options = options;
    this.#watcher = watcher;
  }

  cancel() {
    this.#abort.abort();
  }

  /** @param {(watcher: Watcher & {signal: AbortSignal}) => Promise<void>} transcribe */
  async run(transcribe) {
    const { onChange, onError } = this.#watcher;
    const onSteered = () => {
      this.#comparing ??= this.#compare();
      onChange();
    };
    try {
      await transcribe({ onChange: onSteered, onError, signal: this.#abort.signal });
    } catch (error) {
      onError(error);
      this.cancel(); // the plain transcript is no use alone
    }
    await this.#comparing;
    this.running = false;
    onChange();
  }

  /** The plain pass begins once the service has chosen a model, so that both use the same. */
  #compare() {
    const { compares, models } = this.options;
    const fields = compares && this.steered.fields && plainFields(inUse(this.steered, models));
    if (!fields) return null;
    const onError = ({ name }) =>
      name === "AbortError" || this.#watcher.onError(new Error(NO_COMPARISON));
    this.plain = new Transcript();
    const watcher = { ...this.#watcher, onError, signal: this.#abort.signal };
    return this.transcribePlain(fields, watcher).catch(onError);
  }
}

export class FileJob extends Job {
  #file;
  #earlier;

  /** @param {Transcript | null} earlier  A plain one. With it, new keywords cost only one pass. */
  constructor(file, earlier, options, watcher) {
    super(options, watcher);
    this.#file = file;
    this.#earlier = earlier;
    this.ended = this.run((watcher) => transcribeFile(file, options.fields, this.steered, watcher));
  }

  async transcribePlain(fields, watcher) {
    const earlier = this.#earlier;
    const isSame = earlier?.complete && JSON.stringify(earlier.fields) === JSON.stringify(fields);
    if (isSame && !earlier.isLive) this.plain = earlier;
    else await transcribeFile(this.#file, fields, this.plain, watcher);
  }
}

/** The plain transcript has a stream of its own, so the two differ only by their settings. */
export class LiveJob extends Job {
  #recorder;
  #steeredStream;
  #plainStream = null;
  #phrasesCompared = 0;
  #isFinishing = false;

  constructor(recorder, options, watcher) {
    super(options, watcher);
    this.#recorder = recorder;
    this.ended = this.run((watcher) => {
      const previewed = { ...watcher, partials: true };
      this.#steeredStream = new LiveStream(recorder, options.fields, this.steered, previewed);
      return this.#steeredStream.ended;
    });
  }

  transcribePlain(fields, watcher) {
    this.plain.isLive = true;
    this.#plainStream = new LiveStream(this.#recorder, fields, this.plain, watcher);
    if (this.#isFinishing) this.#plainStream.finish();
    return this.#plainStream.ended;
  }

  /**
   * The plain stream gets each utterance in one go, after the steered one has finished with it.
   * That spares the model previews that nobody would see.
   */
  sendAudio() {
    const [plain, phrases] = [this.#plainStream, this.steered.phrases.length];
    this.#steeredStream.sendAudio();
    if (phrases > this.#phrasesCompared || plain?.secondsUnsent > MOST_HELD_SECONDS) {
      this.#phrasesCompared = phrases;
      plain?.sendAudio();
    }
  }

  /** @param {Options} options */
  steer(options) {
    this.options = options;
    this.#steeredStream.update(options.fields);
  }

  /** Waits for the last words. */
  finish() {
    this.#isFinishing = true;
    this.steered.duration = this.#recorder.seconds;
    this.#steeredStream.finish();
    this.#plainStream?.finish();
  }
}
