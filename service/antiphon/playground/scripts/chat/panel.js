// The Chat panel: turns what the user does into turns of the open conversation, one at a time.

import { byId, submitOnEnter } from "../dom.js";
import { fill } from "../fields.js";
import { Notice } from "../notice.js";
import { Recent } from "../recent.js";
import { Attachments } from "./attachments.js";
import { CallButton } from "./call-button.js";
import { complete } from "./completion.js";
import { Conversation } from "./conversation.js";
import { Log } from "./log.js";
import { startPushToTalk } from "./push-to-talk.js";
import { startSettings } from "./settings.js";

const FULL = "this conversation is full: the model cannot read all of it and answer too";

/** @param {import("../service.js").Service} service */
export function startChat(service) {
  const draft = byId("draft");
  const notice = new Notice("chat-error");
  const attachments = new Attachments(notice);
  const settings = startSettings(service, (model) => attachments.suit(model));
  const log = new Log({ retry, edit, discard });
  const recent = new Recent("conversation", { mayLeave: () => true, onOpen });
  const calling = new CallButton({ service, notice, settings, takeOver, onChange: showButtons });
  /** @type {Conversation} */
  let conversation;
  /** @type {AbortController | null} Set while a written answer is coming. */
  let answering = null;
  let answered = Promise.resolve();

  function onOpen(opened) {
    if (!opened) return recent.open(new Conversation());
    answering?.abort();
    calling.hangUp();
    conversation?.removeEventListener("change", onChange);
    conversation = opened;
    conversation.addEventListener("change", onChange);
    notice.clear();
    log.show(conversation);
  }

  function onChange({ detail: turn }) {
    log.show(conversation, turn);
    recent.show();
  }

  function stop() {
    answering?.abort();
    calling.call?.interrupt();
  }

  /** Ends any written answer that is coming. */
  async function takeOver() {
    answering?.abort();
    await answered;
    return conversation;
  }

  function ask(question) {
    notice.clear();
    if (calling.call && !question.speech) return calling.call.ask(question);
    calling.hangUp();
    answering?.abort();
    const [asked, fields, controller] = [conversation, settings(), new AbortController()];
    const turn = asked.add(question, fields.model);
    answering = controller;
    showButtons();
    answered = complete(asked, turn, fields, controller.signal)
      .catch((error) => asked === conversation && explain(error, turn))
      .finally(() => {
        if (answering === controller) answering = null;
        showButtons();
      });
  }

  function explain(error, turn) {
    const { history, truncates } = conversation;
    const isFull = error.code === "context_length_exceeded" && history.length && !truncates;
    if (!isFull) return notice.report(error);
    const act = () => {
      conversation.allowTruncation();
      retry(turn);
    };
    notice.report(new Error(FULL), { label: "Go on without the oldest turns", act });
  }

  /** @param {File | null} speech */
  function send(speech) {
    const question = { text: draft.value.trim(), images: attachments.images, speech };
    if (!question.text && !question.images.length && !speech) return;
    ask(question);
    byId("messages").scrollIntoView({ block: "nearest" }); // a phone may be down at the settings
    fill(draft, "");
    attachments.images = [];
  }

  function retry(turn) {
    ask(turn);
    conversation.remove(turn);
    byId("messages").focus();
  }

  /** It returns to the composer, ahead of anything typed since. */
  function edit(turn) {
    fill(draft, [turn.text, draft.value].filter(Boolean).join("\n"));
    attachments.images = [...turn.images, ...attachments.images];
    conversation.remove(turn);
    notice.clear();
    draft.focus();
  }

  function discard(turn) {
    if (confirm("Discard this recording? That cannot be undone.")) edit(turn);
  }

  function showButtons() {
    const isBusy = answering || ["thinking", "speaking"].includes(calling.call?.state);
    const [going, coming] = (isBusy ? ["send", "chat-stop"] : ["chat-stop", "send"]).map(byId);
    const hadFocus = document.activeElement === going;
    [going.hidden, coming.hidden] = [true, false];
    // A second Enter on Send must not land on Stop.
    if (hadFocus) (isBusy ? byId("messages") : coming).focus();
  }

  async function begin(subject) {
    const begun = new Conversation();
    await recent.open(begun);
    if (subject) begun.setSubject(subject);
    draft.focus();
  }

  submitOnEnter(draft);
  byId("composer").addEventListener("submit", (event) => {
    event.preventDefault();
    if (!answering) send(null);
  });
  byId("chat-stop").addEventListener("click", stop);
  byId("chat-panel").addEventListener("keydown", (event) => event.key === "Escape" && stop());
  byId("new-chat").addEventListener("click", () => begin(null));
  startPushToTalk({
    onStart() {
      notice.clear();
      stop();
    },
    onSpeech: send,
    onError: notice.report,
  });
  // The composer is inert until there is a conversation to add to.
  recent.restore(Conversation).then(async () => {
    if (!recent.current) await recent.open(new Conversation());
    byId("composer").inert = false;
  });

  return {
    /** @param {import("./subject.js").Subject} subject */
    askAbout(subject) {
      byId("chat-tab").click();
      begin(subject);
    },
  };
}
