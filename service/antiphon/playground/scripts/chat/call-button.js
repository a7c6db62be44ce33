import { Recorder } from "../audio/recorder.js";
import { byId, icon, setText } from "../dom.js";
import { Call } from "./call.js";
import { instructions } from "./subject.js";

const STATES = {
  connecting: "Connecting…",
  listening: "Listening.",
  thinking: "Thinking…",
  speaking: "Speak to interrupt.",
};

/** Starts and ends a call, and says how it stands. */
export class CallButton {
  /** @type {Call | null} */
  call = null;
  #button = byId("call");
  #attempt = null;
  #panel;

  /**
   * @param {object} panel
   * @param {import("../service.js").Service} panel.service
   * @param {import("../notice.js").Notice} panel.notice
   * @param {() => import("./settings.js").Settings} panel.settings
   * @param {() => Promise<import("./conversation.js").Conversation>} panel.takeOver
   * @param {() => void} panel.onChange
   */
  constructor(panel) {
    this.#panel = panel;
    this.#button.addEventListener("click", () => {
      if (this.#attempt) this.hangUp();
      else panel.notice.attempt(() => this.#talk());
    });
  }

  hangUp() {
    this.#attempt?.abort();
    return this.call?.ended.catch(() => {});
  }

  async #talk() {
    const { service, notice, takeOver } = this.#panel;
    const { signal } = (this.#attempt = new AbortController());
    this.#show();
    try {
      await service.require("speech", "chat", "voice");
      const [conversation, settings] = [await takeOver(), this.#panel.settings()];
      const system = await instructions(conversation, settings, signal);
      const recorder = await Recorder.start();
      const watcher = {
        onChange: () => this.#show(),
        onError: notice.report,
        onSpeech: () => notice.clear(),
      };
      this.call = new Call(conversation, recorder, { ...settings, system }, watcher);
      if (signal.aborted) this.call.hangUp();
      signal.onabort = () => this.call.hangUp();
      await this.call.ended;
    } finally {
      this.call = this.#attempt = null;
      this.#show();
    }
  }

  #show() {
    const isOn = Boolean(this.#attempt);
    setText(byId("call-state"), isOn ? STATES[this.call?.state ?? "connecting"] : "");
    this.#panel.onChange();
    if (isOn === this.#button.classList.contains("recording")) return;
    this.#button.classList.toggle("recording", isOn);
    this.#button.replaceChildren(icon(isOn ? "close" : "voice"), isOn ? "Hang up" : "Talk aloud");
    byId("chat-fields").disabled = byId("talk").hidden = isOn;
    byId("chat-tab").classList.toggle("live", isOn);
  }
}
