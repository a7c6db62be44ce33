import { RealtimeSocket } from "../realtime.js";

const TRANSCRIPTION = "conversation.item.input_audio_transcription";
const UPDATE = "update"; // the id by which a refusal of new settings is known

/** One live stream, which fills a transcript with the recorder's speech from its beginning. */
export class LiveStream {
  /** @type {Promise<void>} Kept once `finish` has brought the last words; broken if it fails. */
  ended;
  #socket;
  #transcript;
  #watcher;
  #end;
  #state = "connecting"; // then "configuring", "listening", "finishing" and "flushed"
  #finishWanted = false;
  #hasGap = false;
  /** @type {import("./options.js").Fields[]} Settings that are not yet accepted or refused. */
  #asked;
  #partials;
  /** @type {Map<string, string>} The text so far of each utterance that is not complete. */
  #open = new Map();

  /**
   * @param {import("../audio/recorder.js").Recorder} recorder
   * @param {import("./options.js").Fields} fields
   * @param {import("./transcript.js").Transcript} transcript
   * @param {import("./job.js").Watcher & {signal: AbortSignal, partials?: boolean}} watcher
   */
  constructor(recorder, fields, transcript, watcher) {
    this.#transcript = transcript;
    this.#watcher = watcher;
    this.#asked = [fields];
    this.#partials = watcher.partials ?? false;
    this.#socket = new RealtimeSocket(fields.model, recorder, (event) => this.#receive(event));
    this.ended = new Promise((resolve, reject) => {
      this.#end = { resolve, reject };
      this.#socket.closed.catch(reject);
      watcher.signal.addEventListener("abort", () => reject(watcher.signal.reason));
    }).finally(() => this.#socket.close());
  }

  get secondsUnsent() {
    return this.#socket.secondsUnsent;
  }

  /** Audio waits until its format is agreed. */
  sendAudio() {
    if (this.#state === "listening") this.#socket.sendAudio();
  }

  update(fields) {
    if (this.#state === "connecting") {
      this.#asked = [fields];
      return;
    }
    this.#asked.push(fields);
    const { speakers, translate, ...decoding } = fields; // those two are for files
    const transcription = { ...decoding, partials: this.#partials };
    const audio = { input: { format: this.#socket.format, transcription } };
    const session = { type: "transcription", audio };
    this.#socket.send("session.update", { event_id: UPDATE, session });
  }

  /** Events are answered in order, so `cleared` shows that the commit has been dealt with. */
  finish() {
    this.#finishWanted = true;
    if (this.#state !== "listening") return;
    this.sendAudio();
    this.#state = "finishing";
    this.#socket.send("input_audio_buffer.commit");
    this.#socket.send("input_audio_buffer.clear");
  }

  #receive(event) {
    const transcript = this.#transcript;
    switch (event.type) {
      case "session.created":
        this.#state = "configuring";
        this.update(this.#asked.pop());
        break;
      case "session.updated":
        transcript.fields = { ...this.#asked.shift(), speakers: null, translate: false };
        transcript.model = event.model;
        transcript.note(event);
        if (this.#state === "configuring") this.#state = "listening";
        if (this.#finishWanted) this.finish();
        break;
      case "input_audio_buffer.committed":
        this.#open.set(event.item_id, this.#open.get(event.item_id) ?? "");
        break;
      case "input_audio_buffer.cleared":
        this.#state = "flushed";
        break;
      case `${TRANSCRIPTION}.partial`:
        this.#open.set(event.item_id, event.text);
        break;
      case `${TRANSCRIPTION}.completed`:
        this.#open.delete(event.item_id);
        if (event.words.length) transcript.phrases.push(event.words);
        break;
      case `${TRANSCRIPTION}.failed`:
        this.#open.delete(event.item_id);
        this.#hasGap = true;
        this.#watcher.onError(event.error);
        break;
      case "error":
        return this.#refused(event.error);
    }
    transcript.tentative = [...this.#open.values()].join(" ").trim();
    if (this.#state === "flushed" && !this.#open.size) {
      transcript.complete = !this.#hasGap;
      this.#end.resolve();
    }
    this.#watcher.onChange();
  }

  /** An error is fatal if it is about the first settings, or if the socket closes next. */
  #refused(error) {
    if (error.code === "input_audio_buffer_commit_empty") return; // it was stopped during a pause
    if (error.eventId === UPDATE) this.#asked.shift();
    if (this.#state === "configuring") this.#end.reject(error);
    else this.#watcher.onError(error);
  }
}
