import { Playback } from "../audio/playback.js";
import { RealtimeSocket } from "../realtime.js";

/** @typedef {import("./conversation.js").Turn} Turn */

const TRANSCRIPTION = "conversation.item.input_audio_transcription";
const LAST_REPLY_MS = 5000; // that an ended call waits to learn which words were played

/** Talking aloud: a Realtime session, which goes on with the conversation that is open. */
export class Call {
  /** @type {Promise<void>} Kept by `hangUp`; broken if the call fails. */
  ended;
  #conversation;
  #recorder;
  #settings;
  #watcher;
  #socket;
  #playback = new Playback(() => this.#settle());
  #end;
  #isReady = false;
  #isOver = false;
  /** @type {Map<string, {turn: Turn, from: number}>} Speech with no transcript yet, by item. */
  #utterances = new Map();
  /** @type {Turn | null} The latest question, until its answer begins. */
  #waiting = null;
  /** @type {{turn: Turn, id: string, itemId?: string, isWhole?: boolean} | null} */
  #response = null;
  /** @type {Map<string, Turn>} Interrupted answers whose spoken part has been asked for. */
  #interrupted = new Map();

  /**
   * @param {import("./conversation.js").Conversation} conversation
   * @param {import("../audio/recorder.js").Recorder} recorder
   * @param {import("./settings.js").Settings} settings
   * @param {{onChange: () => void, onError: (error: Error) => void, onSpeech: () => void}} watcher
   */
  constructor(conversation, recorder, settings, watcher) {
    [this.#conversation, this.#recorder] = [conversation, recorder];
    [this.#settings, this.#watcher] = [settings, watcher];
    this.#socket = new RealtimeSocket("gpt-realtime", recorder, (event) => this.#receive(event));
    this.ended = new Promise((resolve, reject) => {
      this.#end = { resolve, reject };
      this.#socket.closed.catch(reject);
      recorder.onLost = () =>
        reject(new Error("the microphone was disconnected. Connect it, and start again"));
    }).finally(() => this.#close());
    recorder.onPiece = () => this.#isReady && this.#socket.sendAudio();
  }

  /** @returns {"connecting" | "listening" | "thinking" | "speaking"} */
  get state() {
    if (!this.#isReady) return "connecting";
    if (this.#playback.isPlaying) return "speaking";
    return this.#response || this.#waiting ? "thinking" : "listening";
  }

  /** A typed question is answered aloud too. */
  ask(question) {
    this.interrupt();
    this.#await(this.#conversation.add(question, this.#settings.model));
    if (this.#isReady) this.#sendWaiting();
  }

  /** Silences the answer, and has the service forget the part that was not played. */
  interrupt(note = "Interrupted") {
    if (!this.#response) return;
    const { turn, id, itemId, isWhole } = this.#response;
    const seconds = this.#playback.stop();
    if (!isWhole) this.#socket.send("response.cancel", { response_id: id });
    if (itemId) {
      const place = { item_id: itemId, content_index: 0, audio_end_ms: Math.round(1000 * seconds) };
      this.#socket.send("conversation.item.truncate", place);
      this.#socket.send("conversation.item.retrieve", { item_id: itemId });
      this.#interrupted.set(itemId, turn);
    }
    this.#endResponse(note);
  }

  hangUp() {
    this.#end.resolve();
  }

  #receive(event) {
    if (this.#isOver && event.type !== "conversation.item.retrieved") return;
    const response = this.#response;
    const isOurs = response && response.id === (event.response_id ?? event.response?.id);
    switch (event.type) {
      case "session.created":
        this.#socket.send("session.update", { session: this.#session() });
        break;
      case "session.updated":
        this.#begin();
        break;
      case "input_audio_buffer.speech_started":
        this.#onSpeech(event);
        break;
      case `${TRANSCRIPTION}.completed`:
        this.#onTranscript(event);
        break;
      case `${TRANSCRIPTION}.failed`:
        this.#keepAudio(event.item_id);
        this.#watcher.onError(event.error);
        break;
      case "response.created":
        this.#onResponse(event.response.id);
        break;
      case "response.output_audio_transcript.delta":
        if (!isOurs) break;
        response.itemId = event.item_id;
        this.#conversation.update(response.turn, { answer: response.turn.answer + event.delta });
        break;
      case "response.output_audio.delta":
        if (isOurs) this.#playback.add(event.delta);
        break;
      case "response.done":
        if (!isOurs) break;
        Object.assign(response, { isWhole: true, status: event.response.status });
        this.#settle();
        break;
      case "conversation.item.retrieved":
        this.#onSpokenPart(event.item);
        break;
      case "error":
        if (!this.#isReady) this.#end.reject(event.error);
        // An answer can end just as it is being interrupted.
        else if (event.error.code !== "response_cancel_not_active")
          this.#watcher.onError(event.error);
    }
    this.#watcher.onChange();
  }

  #session() {
    const { model, system, voice, temperature, max_tokens } = this.#settings;
    const audio = { input: { format: this.#socket.format }, output: { voice } };
    const answering = { instructions: system, temperature, max_output_tokens: max_tokens };
    return { type: "realtime", model, audio, ...answering };
  }

  #begin() {
    this.#isReady = true;
    for (const turn of this.#conversation.history) {
      this.#sendQuestion(turn);
      this.#sendMessage("assistant", [{ type: "output_text", text: turn.answer }]);
    }
    if (this.#waiting) this.#sendWaiting();
  }

  #sendWaiting() {
    this.#sendQuestion(this.#waiting);
    this.#socket.send("response.create");
  }

  #sendQuestion({ text, images }) {
    const pictures = images.map(({ url }) => ({ type: "input_image", image_url: url }));
    this.#sendMessage("user", [...pictures, { type: "input_text", text }]);
  }

  #sendMessage(role, content) {
    this.#socket.send("conversation.item.create", { item: { type: "message", role, content } });
  }

  #onSpeech({ item_id, audio_start_ms }) {
    this.interrupt();
    const turn = this.#conversation.add({ spoken: true }, this.#settings.model);
    this.#utterances.set(item_id, { turn, from: audio_start_ms / 1000 });
    this.#watcher.onSpeech();
  }

  #onTranscript({ item_id, transcript }) {
    const { turn } = this.#utterances.get(item_id) ?? {};
    this.#utterances.delete(item_id);
    if (!turn) return;
    if (!transcript) return this.#conversation.remove(turn); // it was only a noise
    // Speech that goes on after a pause, before any answer, is one question.
    const begun = this.#waiting?.spoken ? this.#waiting : null;
    if (begun) this.#conversation.remove(begun);
    this.#conversation.update(turn, { text: begun ? `${begun.text} ${transcript}` : transcript });
    this.#await(turn);
  }

  #await(turn) {
    if (this.#waiting) this.#conversation.update(this.#waiting, { busy: false });
    this.#waiting = turn;
  }

  #onResponse(id) {
    if (!this.#waiting) return;
    this.interrupt();
    this.#playback.stop();
    [this.#response, this.#waiting] = [{ turn: this.#waiting, id }, null];
  }

  #onSpokenPart({ id, content }) {
    const turn = this.#interrupted.get(id);
    if (!this.#interrupted.delete(id)) return;
    const [whole, answer] = [turn.answer.trim(), content[0]?.transcript ?? ""];
    const unheard = whole.startsWith(answer) ? whole.slice(answer.length).trim() : "";
    this.#conversation.update(turn, { answer, unheard });
    if (this.#isOver && !this.#interrupted.size) this.#socket.close();
  }

  /** An answer is over once all of it has come and has been played. */
  #settle() {
    if (!this.#response?.isWhole || this.#playback.isPlaying) return this.#watcher.onChange();
    const notes = { completed: "Spoken", incomplete: "Reached the token limit" };
    this.#endResponse(notes[this.#response.status] ?? "Cut off");
  }

  #endResponse(note) {
    const { turn } = this.#response;
    this.#response = null;
    this.#conversation.update(turn, { busy: false, note: turn.answer && note });
    this.#watcher.onChange();
  }

  /** Speech that was never transcribed stays as audio, which can be asked again. */
  #keepAudio(itemId) {
    const { turn, from } = this.#utterances.get(itemId) ?? {};
    if (!this.#utterances.delete(itemId)) return;
    this.#conversation.update(turn, { speech: this.#recorder.file(from), busy: false });
  }

  #close() {
    this.#isOver = true;
    this.#recorder.stop();
    this.interrupt("Cut off");
    this.#playback.close();
    if (this.#interrupted.size) setTimeout(() => this.#socket.close(), LAST_REPLY_MS);
    else this.#socket.close();
    for (const itemId of this.#utterances.keys()) this.#keepAudio(itemId);
    this.#await(null);
  }
}
