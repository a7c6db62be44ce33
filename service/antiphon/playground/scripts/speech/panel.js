// The Transcribe panel: turns what the user does into jobs, one at a time.

import { ApiError, getJson } from "../api.js";
import { Player } from "../audio/player.js";
import { Recorder } from "../audio/recorder.js";
import { byId, icon } from "../dom.js";
import { takeChoices, takeDrops } from "../files.js";
import { Notice } from "../notice.js";
import { download } from "./downloads.js";
import { FileJob, LiveJob } from "./job.js";
import { Result } from "./result.js";
import { offerSamples } from "./samples.js";
import { Steering } from "./steering.js";

/** @param {import("../service.js").Service} service */
export function startSpeech(service) {
  const notice = new Notice("speech-error");
  const player = new Player(notice.report);
  const result = new Result((word) => player.hear(word, job.recorder?.file()));
  const steering = new Steering(service, apply);
  /** @type {FileJob | LiveJob | null} */
  let job = null;
  let title = "";
  let frame = 0;
  let openingMicrophone = false;

  const watcher = {
    onError: notice.report,
    onChange() {
      frame ||= requestAnimationFrame(() => {
        frame = 0;
        result.show(job);
      });
    },
    onLevel: () => player.monitor(job.recorder),
    onRecorded() {
      player.load(job.file);
      showMicrophone(false);
      watcher.onChange();
    },
  };

  function begin(Kind, audio, name) {
    job?.cancel();
    notice.clear();
    title = name;
    job = new Kind(audio, steering.fields, steering.compares, watcher);
    result.begin(title);
    result.show(job);
    byId("source").scrollIntoView({ block: "nearest" });
  }

  function open(file, name = file.name) {
    begin(FileJob, file, name);
    player.load(file);
  }

  function apply() {
    if (job?.recorder) {
      notice.clear();
      job.steer(steering.fields);
    } else if (job) {
      begin(FileJob, job.file, title);
    }
  }

  async function speak() {
    if (openingMicrophone) return;
    openingMicrophone = true;
    try {
      await checkService(steering.fields.model);
      begin(LiveJob, await Recorder.start(), "Microphone");
      player.monitor(job.recorder);
      showMicrophone(true);
    } catch (error) {
      notice.report(error);
      byId("speech-error").scrollIntoView({ block: "nearest" });
    } finally {
      openingMicrophone = false;
    }
  }

  function showMicrophone(on) {
    steering.setLive(on);
    byId("speak").classList.toggle("recording", on);
    byId("speak").replaceChildren(icon(on ? "stop" : "microphone"), on ? "Finish" : "Speak");
  }

  player.onTime = (seconds) => result.rows.follow(seconds);
  byId("speak").addEventListener("click", () => (job?.recorder ? job.finish() : speak()));
  byId("speech-stop").addEventListener("click", () => {
    if (job.recorder) job.finish();
    else job.cancel();
    byId("play").focus(); // this button is about to go
  });
  takeChoices(byId("choose-file"), byId("file"), ([file]) => open(file));
  takeDrops(byId("transcribe-panel"), (files) => {
    if (files.length === 1) open(files[0]);
    else notice.report(new Error("drop one file at a time"));
  });
  for (const button of byId("downloads").children) {
    button.addEventListener("click", () => {
      const name = job.file?.name ?? "recording";
      download(job.steered, name, button.dataset.format).catch(notice.report);
    });
  }
  offerSamples((file, name, keywords) => {
    steering.addKeywords(keywords);
    open(file, name);
  }, notice.report).catch(notice.report);
}

/** A refused socket gives no reason, so what a plain request can find out is found out first. */
async function checkService(name) {
  const models = (await getJson("v1/status")).models.filter(({ kind }) => kind === "speech");
  const model = models.find((model) => name === "default" || model.name === name);
  if (!model) throw new ApiError("this service has no speech model");
  if (!model.replicas.length && !model.load) {
    throw new ApiError(`the model ${model.name} has no worker yet`);
  }
}
