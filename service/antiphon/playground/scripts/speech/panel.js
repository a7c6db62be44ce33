// The Transcribe panel: turns what the user does into recordings, and shows the open one.

import { Player } from "../audio/player.js";
import { Recorder } from "../audio/recorder.js";
import { byId, icon } from "../dom.js";
import { takeChoices, takeDrops } from "../files.js";
import { Notice } from "../notice.js";
import { Recent } from "../recent.js";
import { downloadAudio, downloadWords } from "./downloads.js";
import { startLmDialog } from "./lm-dialog.js";
import { Recording } from "./recording.js";
import { Result } from "./result.js";
import { offerSamples } from "./samples.js";
import { Steering } from "./steering.js";
import { linesOf } from "./transcript.js";

/**
 * @param {import("../service.js").Service} service
 * @param {(subject: import("../chat/subject.js").Subject) => void} onAsk
 */
export function startSpeech(service, onAsk) {
  const notice = new Notice("speech-error");
  const player = new Player(notice.report);
  const result = new Result(service, hear);
  const steering = new Steering(service, apply);
  const recent = new Recent("recording", { mayLeave, onOpen });
  /** @type {Recording | null} */
  let recording = null;
  let watching = new AbortController();
  let frame = 0;
  let openingMicrophone = false;

  /** Only the user's Finish ends a recording. */
  function mayLeave() {
    if (!recording?.recorder && !openingMicrophone) return true;
    notice.report(new Error("the microphone is still on. Press Finish first"));
    return false;
  }

  function onOpen(opened) {
    recording = opened;
    watching.abort();
    watching = new AbortController();
    const listeners = { change: showSoon, audio: showAudio, failure: showFailure };
    for (const [type, listener] of Object.entries(listeners)) {
      recording?.addEventListener(type, listener, { signal: watching.signal });
    }
    result.show(recording);
    showAudio();
    showFailure();
  }

  function showSoon() {
    frame ||= requestAnimationFrame(() => {
      frame = 0;
      result.show(recording);
    });
  }

  function showAudio() {
    const live = Boolean(recording?.recorder);
    if (live) player.monitor(recording.recorder);
    else player.load(recording?.file);
    if (live === byId("speak").classList.contains("recording")) return;
    steering.setLive(live);
    byId("speak").classList.toggle("recording", live);
    byId("speak").replaceChildren(icon(live ? "stop" : "microphone"), live ? "Finish" : "Speak");
  }

  function showSource() {
    byId("source").scrollIntoView({ block: "nearest" });
  }

  function showFailure() {
    if (recording?.failure?.code?.endsWith?.("_not_found")) service.refresh();
    if (recording?.failure) notice.report(recording.failure, { label: "Try again", act: apply });
    else notice.clear();
  }

  function hear(word) {
    if (recording.file || recording.recorder) player.hear(word, recording.recorder?.file());
  }

  function apply() {
    notice.clear();
    recording?.transcribe(steering.options);
    result.show(recording);
  }

  /** @param {(opened: Recording) => void} giveAudio */
  async function begin(heading, giveAudio) {
    const opened = recent.find(heading.id) ?? new Recording(heading);
    await recent.open(opened);
    giveAudio(opened);
    notice.clear();
    opened.transcribe(steering.options);
    result.show(recording);
    showSource();
  }

  function open(file, heading = { title: file.name }) {
    if (mayLeave()) begin(heading, (opened) => opened.take(file));
  }

  async function speak() {
    if (openingMicrophone) return;
    openingMicrophone = true;
    await notice.attempt(async () => {
      await service.require("speech");
      const recorder = await Recorder.start();
      recorder.onLost = () => {
        finish();
        notice.report(new Error("the microphone was disconnected. What it recorded is kept"));
      };
      await begin({ title: "Microphone" }, (opened) => opened.record(recorder));
    });
    openingMicrophone = false;
  }

  function finish() {
    notice.clear();
    recording.finish(steering.options);
    result.show(recording);
  }

  function askAbout() {
    const { phrases } = recording.result.steered;
    const selected = phrases.filter((phrase) => result.rows.isSelected(phrase));
    const title = selected.length ? `a part of ${recording.title}` : recording.title;
    const asked = selected.length ? selected : phrases;
    onAsk({ title, lines: linesOf(asked), ends: asked.map((phrase) => phrase.at(-1).end) });
  }

  player.onTime = (seconds) => result.rows.follow(seconds);
  service.addEventListener("catalog", showSoon);
  byId("speak").addEventListener("click", () => (recording?.recorder ? finish() : speak()));
  byId("speech-stop").addEventListener("click", () => {
    if (recording.recorder) finish();
    else recording.stop();
    byId("play").focus(); // this button is about to go
  });
  byId("resume").addEventListener("click", () => {
    apply();
    byId("play").focus();
  });
  // On a phone the keywords are below the words that they change.
  byId("steering").addEventListener("submit", showSource);
  byId("ask-about").addEventListener("click", askAbout);
  takeChoices(byId("choose-file"), byId("file"), ([file]) => open(file));
  takeDrops(byId("transcribe-panel"), (files) => {
    if (files.length === 1) open(files[0]);
    else notice.report(new Error("drop one file at a time"));
  });
  for (const button of byId("downloads").querySelectorAll("[data-format]")) {
    const download = () => downloadWords(recording, button.dataset.format);
    button.addEventListener("click", () => notice.attempt(download));
  }
  byId("download-audio").addEventListener("click", () => downloadAudio(recording));
  startLmDialog(service, (name) => {
    steering.chooseLm(name);
    apply();
  });
  offerSamples(notice, (file, heading, keywords) => {
    if (!mayLeave()) return;
    steering.addKeywords(keywords);
    open(file, heading);
  }).catch(notice.report);
  recent.restore(Recording);
}
