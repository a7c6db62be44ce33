import { ApiError, openSocket } from "./api.js";

/** A `/v1/realtime` socket, which carries a recorder's audio. */
export class RealtimeSocket {
  /** @type {Promise<never>} Broken, with the reason, when the socket closes. */
  closed;
  #socket;
  #recorder;
  #piecesSent = 0;

  /**
   * @param {string} model
   * @param {import("./audio/recorder.js").Recorder} recorder
   * @param {(event: any) => void} onEvent  Its `error`, if any, is an `ApiError`.
   */
  constructor(model, recorder, onEvent) {
    this.#recorder = recorder;
    this.#socket = openSocket(`v1/realtime?${new URLSearchParams({ model })}`);
    let reason = ApiError.of("socket_refused"); // a browser is not told why a handshake failed
    this.#socket.onmessage = ({ data }) => {
      const event = JSON.parse(data);
      if (event.error) event.error = new ApiError(event.error, event.status);
      reason = event.type === "error" ? event.error : ApiError.of("connection_lost");
      onEvent(event);
    };
    this.closed = new Promise((_, reject) => (this.#socket.onclose = () => reject(reason)));
  }

  get format() {
    return { type: "audio/pcm", rate: this.#recorder.rate };
  }

  get secondsUnsent() {
    const { seconds, pieces } = this.#recorder;
    return seconds * (1 - this.#piecesSent / pieces.length);
  }

  send(type, fields = {}) {
    if (this.#socket.readyState !== WebSocket.OPEN) return;
    this.#socket.send(JSON.stringify({ type, ...fields }));
  }

  /** Sends what has been recorded since the last call. */
  sendAudio() {
    for (const piece of this.#recorder.pieces.slice(this.#piecesSent)) {
      const audio = btoa(String.fromCharCode(...new Uint8Array(piece.buffer)));
      this.send("input_audio_buffer.append", { audio });
    }
    this.#piecesSent = this.#recorder.pieces.length;
  }

  close() {
    this.#socket.onmessage = null;
    this.#socket.close();
  }
}
