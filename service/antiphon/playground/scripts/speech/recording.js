import { wav } from "../audio/wav.js";
import { Entry } from "../library.js";
import { FileJob, LiveJob } from "./job.js";
import { needsFile } from "./options.js";
import { Transcript } from "./transcript.js";

/** @typedef {import("./options.js").Options} Options */

const PIECES_PER_PART = 12; // about a second
const MOST_STORED_BYTES = 200 << 20; // a larger file is not copied: the user has it

/**
 * Some audio, and the fullest transcript that there has been of it. The audio never depends on the
 * service, and a new pass takes the place of the words only once it has come as far as they had.
 * It sends `change`, `failure`, and `audio` as the microphone's sound comes and when it ends.
 */
export class Recording extends Entry {
  /** @type {File | null} Null while the microphone is on, or if it was too large to store. */
  file = null;
  /** @type {import("../audio/recorder.js").Recorder | null} Set while the microphone is on. */
  recorder = null;
  /** @type {FileJob | LiveJob | null} The latest pass. */
  job = null;
  /** @type {Error | null} */
  failure = null;
  #earlier = { steered: new Transcript(), plain: null };
  #piecesSaved = 0;
  #isStopped = false;

  constructor(heading) {
    super("recording", heading);
  }

  /** @returns {{steered: Transcript, plain: Transcript | null}} */
  get result() {
    const steered = this.job?.steered;
    const hasCaughtUp =
      steered?.fields && steered.settledUntil >= this.#earlier.steered.settledUntil;
    return hasCaughtUp ? this.job : this.#earlier;
  }

  restore(parts) {
    const sound = [...parts].filter(([name]) => name.startsWith("sound-")).map(([, part]) => part);
    const samples = sound.map((part) => part.samples);
    this.file = sound.length ? wav(samples, sound[0].rate) : (parts.get("file") ?? null);
    const { steered, plain } = parts.get("words") ?? {};
    const revive = (fields) => Object.assign(new Transcript(), fields);
    this.#earlier = { steered: revive(steered), plain: plain ? revive(plain) : null };
  }

  /** @param {File} file */
  take(file) {
    this.file = file;
    this.save("file", file.size <= MOST_STORED_BYTES ? file : null);
    this.#send("audio");
  }

  /** @param {import("../audio/recorder.js").Recorder} recorder */
  record(recorder) {
    this.recorder = recorder;
    recorder.onPiece = () => {
      if (recorder.pieces.length - this.#piecesSaved >= PIECES_PER_PART) this.#saveSound();
      if (this.job?.running) this.job.sendAudio();
      this.#send("audio");
    };
    this.#send("audio");
  }

  /** Steers the live stream if there is one, and otherwise begins a pass. */
  transcribe(options) {
    [this.failure, this.#isStopped] = [null, false];
    if (this.recorder && this.job?.running) return this.job.steer(options);
    if (!this.recorder && !this.file) {
      return this.#fail(new Error("the browser has only these words. Choose the file again"));
    }
    const { steered, plain } = this.result;
    this.#earlier = { steered, plain };
    this.job?.cancel();
    const watcher = { onChange: () => this.#changed(), onError: (error) => this.#fail(error) };
    this.job = this.recorder
      ? new LiveJob(this.recorder, options, watcher)
      : new FileJob(this.file, plain, options, watcher);
    this.#changed();
  }

  /** Ends the recording. If the live stream could not do all, the audio is then sent as a file. */
  async finish(options) {
    const { recorder, job } = this;
    recorder.stop();
    this.#saveSound();
    [this.file, this.recorder] = [recorder.file(), null];
    job.finish();
    this.#send("audio");
    this.#changed();
    await job.ended;
    const isDone = job.steered.complete && !needsFile(options.fields);
    if (job === this.job && !this.#isStopped && !isDone) this.transcribe(options);
  }

  stop() {
    this.#isStopped = true;
    this.job?.cancel();
  }

  delete() {
    this.stop();
    return super.delete();
  }

  #saveSound() {
    const { pieces, rate } = this.recorder;
    const samples = new Blob(pieces.slice(this.#piecesSaved));
    this.save(`sound-${String(this.#piecesSaved).padStart(9, "0")}`, { samples, rate });
    this.#piecesSaved = pieces.length;
  }

  #changed() {
    const { steered, plain } = this.result;
    if (steered === this.job.steered) this.save("words", { steered, plain });
    this.#send("change");
  }

  #fail(error) {
    if (error.name === "AbortError") return;
    this.failure = error;
    this.#send("failure");
  }

  #send(type) {
    this.dispatchEvent(new Event(type));
  }
}
