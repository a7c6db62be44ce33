const RATE = 24_000;
const LEAD_SECONDS = 0.05; // so that the next piece comes before the first one ends

/** Plays an answer's audio as it arrives, and knows how much of it has been heard. */
export class Playback {
  #context = new AudioContext({ sampleRate: RATE });
  /** @type {Map<AudioBufferSourceNode, number>} The pieces not yet over, and when each starts. */
  #queued = new Map();
  #end = 0;
  #secondsGiven = 0;
  #onSilent;

  /** @param {() => void} onSilent  Called when all that was given has been played. */
  constructor(onSilent) {
    this.#onSilent = onSilent;
  }

  get isPlaying() {
    return this.#queued.size > 0;
  }

  /** @param {string} audio  16-bit samples, in base64. */
  add(audio) {
    const bytes = Uint8Array.from(atob(audio), (letter) => letter.charCodeAt(0));
    const samples = Float32Array.from(new Int16Array(bytes.buffer), (sample) => sample / 32768);
    if (!samples.length) return;
    const buffer = new AudioBuffer({ length: samples.length, sampleRate: RATE });
    buffer.copyToChannel(samples, 0);
    const source = new AudioBufferSourceNode(this.#context, { buffer });
    const now = this.#context.currentTime;
    const start = this.#end > now ? this.#end : now + LEAD_SECONDS;
    source.connect(this.#context.destination);
    source.onended = () => this.#queued.delete(source) && !this.isPlaying && this.#onSilent();
    source.start(start);
    this.#queued.set(source, start);
    this.#end = start + buffer.duration;
    this.#secondsGiven += buffer.duration;
  }

  /** Falls silent, and gives the seconds that were heard since the last call. */
  stop() {
    let heard = this.#secondsGiven;
    for (const [source, start] of this.#queued) {
      const { duration } = source.buffer;
      heard -= Math.min(duration, Math.max(0, start + duration - this.#context.currentTime));
      source.stop();
    }
    this.#queued.clear();
    this.#end = this.#secondsGiven = 0;
    return Math.max(0, heard);
  }

  close() {
    this.stop();
    this.#context.close();
  }
}
