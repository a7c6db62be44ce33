// Push-to-talk. Holding the button records until it is let go. A tap records until the next tap,
// for those who cannot hold it, and for the first time, when the browser asks for permission.

import { Recorder } from "../audio/recorder.js";
import { byId, setText } from "../dom.js";

const LONGEST_TAP_SECONDS = 0.4;
const KEYS = [" ", "Enter"];

/**
 * @param {{onStart: () => void, onSpeech: (file: File) => void, onError: (e: Error) => void}} to
 */
export function startPushToTalk({ onStart, onSpeech, onError }) {
  const button = byId("talk");
  /** @type {Recorder | null} */
  let recorder = null;
  let state = "idle"; // or "opening" or "recording"
  let held = false;

  function show() {
    const how = held ? "Let go to send." : "Tap again to send.";
    button.ariaPressed = String(state === "recording");
    setText(byId("talk-state"), state === "recording" ? `Listening. ${how}` : "");
  }

  async function press(holding) {
    if (state === "recording") return end(true);
    if (state === "opening") return;
    [state, held] = ["opening", holding];
    onStart();
    try {
      recorder = await Recorder.start();
      recorder.onLost = () => end(true);
      state = "recording";
    } catch (error) {
      state = "idle";
      onError(error);
    }
    show();
  }

  function release() {
    if (held && recorder?.seconds > LONGEST_TAP_SECONDS) end(true);
    held = false;
    show();
  }

  function end(sending) {
    if (!recorder) return;
    recorder.stop();
    if (sending) onSpeech(recorder.file());
    [recorder, state, held] = [null, "idle", false];
    show();
  }

  button.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    button.setPointerCapture(event.pointerId);
    press(true);
  });
  button.addEventListener("keydown", (event) => {
    if (!KEYS.includes(event.key)) return;
    event.preventDefault();
    if (!event.repeat) press(true);
  });
  button.addEventListener("keyup", (event) => {
    if (!KEYS.includes(event.key)) return;
    event.preventDefault();
    release();
  });
  for (const event of ["pointerup", "pointercancel", "blur"])
    button.addEventListener(event, release);
  // A screen reader sends a click with no press before it.
  button.addEventListener("click", (event) => event.detail === 0 && press(false));
  button.addEventListener("contextmenu", (event) => event.preventDefault()); // a long touch
  addEventListener("keydown", (event) => event.key === "Escape" && end(false));
  // Nothing else would show that the microphone is on. What was said is sent, not dropped.
  new MutationObserver(() => byId("chat-panel").hidden && end(true)).observe(byId("chat-panel"), {
    attributeFilter: ["hidden"],
  });
}
