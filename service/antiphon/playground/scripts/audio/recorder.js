import { unsafeToLeave } from "../leaving.js";
import { wav } from "./wav.js";

const START_MS = 10_000;

const REFUSALS = {
  TimeoutError: "the browser's audio did not start. Connect a speaker or headphones, and try again",
  NotAllowedError: "this page may not use the microphone. Allow it in the browser's site settings",
  NotFoundError: "no microphone was found. Connect one, and try again",
  NotReadableError: "the microphone cannot be opened. Close any program that is using it",
};

/** Records the microphone, in mono and at the device's own rate: the service resamples. */
export class Recorder {
  /** @type {Int16Array[]} */
  pieces = [];
  /** @type {(piece: Int16Array) => void} */
  onPiece = () => {};
  /** Called if the device goes away. */
  onLost = () => {};
  #context;
  #stream;

  static async start() {
    if (!navigator.mediaDevices) {
      throw new Error("browsers give the microphone only to secure pages. Use HTTPS or localhost");
    }
    const recorder = new Recorder();
    try {
      await recorder.#open();
    } catch (error) {
      recorder.stop();
      throw new Error(
        REFUSALS[error.name] ?? `the microphone failed (${error.message}). Try again`,
      );
    }
    return recorder;
  }

  async #open() {
    this.#context = new AudioContext();
    await this.#context.audioWorklet.addModule(new URL("capture.js", import.meta.url));
    // Noise suppression is made for ears. It smears the sounds that tell words apart.
    this.#stream = await navigator.mediaDevices.getUserMedia({
      audio: { noiseSuppression: false },
    });
    this.#stream.getAudioTracks()[0].onended = () => this.onLost();
    const mono = { numberOfOutputs: 0, channelCount: 1, channelCountMode: "explicit" };
    const capture = new AudioWorkletNode(this.#context, "capture", mono);
    capture.port.onmessage = ({ data }) => {
      if (!this.#stream.active) return;
      this.pieces.push(data);
      this.onPiece(data);
    };
    this.#context.createMediaStreamSource(this.#stream).connect(capture);
    // With no output device, Firefox neither starts its audio nor says that it cannot.
    await new Promise((resolve, reject) => {
      this.#context.resume().then(resolve, reject);
      setTimeout(reject, START_MS, new DOMException("", "TimeoutError"));
    });
    unsafeToLeave(this, true);
  }

  get rate() {
    return this.#context.sampleRate;
  }

  get seconds() {
    return (this.pieces.length * (this.pieces[0]?.length ?? 0)) / this.rate;
  }

  /** All that has been recorded so far, from that second on. */
  file(from = 0) {
    const first = Math.floor((this.pieces.length * from) / this.seconds) || 0;
    return wav(this.pieces.slice(first), this.rate);
  }

  stop() {
    unsafeToLeave(this, false);
    this.#stream?.getTracks().forEach((track) => track.stop());
    this.#context?.close().catch(() => {}); // it may be closed already
  }
}
