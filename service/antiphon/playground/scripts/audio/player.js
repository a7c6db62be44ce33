import { byId, icon } from "../dom.js";
import { clock, percent } from "../format.js";
import { drawLevels, fileLevels, recentLevels } from "./waveform.js";

// A CTC model marks a word from its first letter's peak to its last's, which is less than is said.
const SECONDS_BEFORE = 0.1;
const SECONDS_AFTER = 0.12;

const UNPLAYABLE = "this browser cannot play that kind of file. Open it in another player";

/** Plays the transcribed audio: all of it, or one word. */
export class Player {
  /** @type {(seconds: number | null) => void} Null unless it is playing on through the audio. */
  onTime = () => {};
  /** @type {HTMLAudioElement} */
  #audio = byId("audio");
  #file = null;
  #stopAt = Infinity;
  #frame = 0;
  #monitoring = false;
  #onError;

  /** @param {(error: Error) => void} onError */
  constructor(onError) {
    this.#onError = onError;
    byId("play").addEventListener("click", () => {
      if (this.#audio.paused) this.#play(Infinity);
      else this.#audio.pause();
    });
    byId("seek").addEventListener("input", ({ target }) => {
      this.#stopAt = Infinity;
      this.#audio.currentTime = target.valueAsNumber;
    });
    for (const event of ["play", "pause", "emptied"]) {
      this.#audio.addEventListener(event, () => this.#showButton());
    }
    for (const event of ["play", "timeupdate", "durationchange", "emptied"]) {
      this.#audio.addEventListener(event, () => this.#tick());
    }
    this.#audio.addEventListener("loadedmetadata", () => this.#drawFile());
  }

  /** @param {File | null | undefined} file */
  load(file) {
    this.#setMonitoring(false);
    drawLevels(byId("waveform"), []);
    if (file) this.#open(file);
    else this.#audio.pause();
  }

  /** Shows a recording as it is made. */
  monitor(recorder) {
    if (!this.#monitoring) this.#audio.pause();
    this.#setMonitoring(true);
    drawLevels(byId("waveform"), recentLevels(recorder.pieces));
    byId("time").textContent = clock(recorder.seconds);
  }

  /** @param {File} [file]  While a recording is made, what there is of it. */
  hear({ start, end }, file) {
    if (file) this.#open(file);
    this.#audio.currentTime = Math.max(0, start - SECONDS_BEFORE);
    this.#play(end + SECONDS_AFTER);
  }

  #open(file) {
    URL.revokeObjectURL(this.#audio.src);
    this.#file = file;
    this.#audio.src = URL.createObjectURL(file);
  }

  #setMonitoring(monitoring) {
    this.#monitoring = byId("play").disabled = byId("seek").disabled = monitoring;
    byId("player").classList.toggle("monitoring", monitoring);
  }

  #play(stopAt) {
    this.#stopAt = stopAt;
    this.#audio.play().catch((error) => {
      const unknown = error.name === "NotSupportedError";
      this.#onError(unknown ? new Error(UNPLAYABLE) : error);
    });
  }

  /** Runs at every frame while playing: `timeupdate` comes too seldom to stop at a word's end. */
  #tick() {
    const audio = this.#audio;
    if (audio.currentTime >= this.#stopAt) audio.pause();
    cancelAnimationFrame(this.#frame);
    if (!audio.paused) this.#frame = requestAnimationFrame(() => this.#tick());
    this.onTime(audio.paused || this.#stopAt < Infinity ? null : audio.currentTime);
    if (this.#monitoring) return;

    const duration = Number.isFinite(audio.duration) ? audio.duration : 0;
    const [now, whole] = [clock(audio.currentTime), clock(duration)];
    Object.assign(byId("seek"), { max: duration, value: audio.currentTime });
    byId("seek").ariaValueText = `${now} of ${whole}`;
    byId("time").textContent = `${now} / ${whole}`;
    byId("player").style.setProperty("--played", percent(audio.currentTime / duration || 0));
  }

  #showButton() {
    byId("play").ariaLabel = this.#audio.paused ? "Play" : "Pause";
    byId("play").replaceChildren(icon(this.#audio.paused ? "play" : "pause"));
  }

  async #drawFile() {
    if (this.#monitoring) return;
    const file = this.#file;
    const levels = await fileLevels(file, this.#audio.duration);
    if (file === this.#file && !this.#monitoring) drawLevels(byId("waveform"), levels);
  }
}
