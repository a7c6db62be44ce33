// The Chat panel: the composer, the settings, and one answer at a time.

import { byId, setChoices, submitOnEnter } from "../dom.js";
import { Notice } from "../notice.js";
import { modelLabel } from "../service.js";
import { Attachments } from "./attachments.js";
import { Conversation } from "./conversation.js";
import { startTalk } from "./talk.js";
import { Turn, clearTurns } from "./turn.js";

/** @param {import("../service.js").Service} service */
export function startChat(service) {
  const notice = new Notice("chat-error");
  const attachments = new Attachments(notice);
  const draft = byId("draft");
  let conversation = new Conversation();
  /** @type {AbortController | null} Set while an answer is coming. */
  let answering = null;
  let sending = Promise.resolve();
  const stop = () => answering?.abort();

  /** @param {File | null} speech */
  async function send(speech) {
    const question = { text: draft.value.trim(), images: attachments.images, speech };
    const empty = !question.text && !question.images.length && !speech;
    if (empty) return;
    if (!speech && !byId("chat-settings").reportValidity()) return;
    const [asked, fields] = [conversation, settings()];
    const turn = new Turn(question, fields.model);
    [draft.value, attachments.images] = ["", []];
    notice.clear();
    setAnswering(new AbortController());
    try {
      for await (const chunk of asked.ask(question, fields, answering.signal)) turn.add(chunk);
      turn.end();
    } catch (error) {
      notice.report(error);
      if (turn.isAnswered) turn.end(answering.signal.aborted ? "Stopped" : "Cut off");
      else if (asked === conversation) takeBack(turn, question);
    } finally {
      setAnswering(null);
    }
  }

  /** Speech cannot wait in the composer as text does, so it ends an answer that is coming. */
  async function interrupt(speech) {
    stop();
    await sending;
    sending = send(speech);
  }

  /** A question that got no answer returns to the composer, ahead of anything typed since. */
  function takeBack(turn, { text, images }) {
    turn.remove();
    draft.value = [text, draft.value].filter(Boolean).join("\n");
    attachments.images = [...images, ...attachments.images];
  }

  function setAnswering(controller) {
    answering = controller;
    const [going, coming] = (answering ? ["send", "chat-stop"] : ["chat-stop", "send"]).map(byId);
    const hadFocus = document.activeElement === going;
    [going.hidden, coming.hidden] = [true, false];
    if (hadFocus) coming.focus();
  }

  function offerModels() {
    const models = service.models.filter(({ kind }) => kind === "chat");
    const choices = models.map((model) => [model.id, modelLabel(model)]);
    setChoices(byId("chat-model"), choices.length ? choices : [["default", "None is served"]]);
    attachments.suit(models.find(({ id }) => id === byId("chat-model").value));
  }

  service.addEventListener("catalog", offerModels);
  byId("chat-model").addEventListener("change", offerModels);
  byId("chat-settings").addEventListener("submit", (event) => event.preventDefault());
  submitOnEnter(draft);
  byId("composer").addEventListener("submit", (event) => {
    event.preventDefault();
    if (!answering) sending = send(null);
  });
  byId("chat-stop").addEventListener("click", stop);
  byId("chat-panel").addEventListener("keydown", (event) => event.key === "Escape" && stop());
  byId("new-chat").addEventListener("click", () => {
    stop();
    conversation = new Conversation();
    clearTurns();
    notice.clear();
    draft.focus();
  });
  startTalk({ onStart: stop, onSpeech: interrupt, onError: notice.report });
}

function settings() {
  const number = (id) => (byId(id).value === "" ? undefined : byId(id).valueAsNumber);
  return {
    model: byId("chat-model").value || "default",
    system: byId("system").value.trim(),
    temperature: number("temperature"),
    max_tokens: number("max-tokens"),
  };
}
