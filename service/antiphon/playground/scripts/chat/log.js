import { byId, setText } from "../dom.js";
import { Follower } from "../follow.js";
import { shortfall } from "./subject.js";
import { TurnView } from "./turn.js";

/** Shows a conversation, and follows its end. */
export class Log {
  #box = byId("messages");
  #follower = new Follower(this.#box);
  /** @type {Map<import("./conversation.js").Turn, TurnView>} */
  #views = new Map();
  #actions;

  /** @param {import("./turn.js").TurnActions} actions */
  constructor(actions) {
    this.#actions = actions;
  }

  /** @param {import("./conversation.js").Conversation} conversation */
  show({ turns, subject }, changedTurn) {
    this.#box.hidden = !turns.length;
    byId("chat-welcome").hidden = turns.length > 0;
    byId("subject").hidden = !subject;
    if (subject) showSubject(subject);

    for (const [turn, view] of this.#views) {
      if (turns.includes(turn)) continue;
      view.node.remove();
      this.#views.delete(turn);
    }
    this.#views.get(changedTurn)?.show();
    const added = turns.filter((turn) => !this.#views.has(turn));
    for (const turn of added) {
      this.#views.set(turn, new TurnView(turn, this.#actions));
      this.#box.append(this.#views.get(turn).node);
    }
    if (added.length) this.#follower.start();
    else this.#follower.keepUp();
  }
}

function showSubject(subject) {
  setText(byId("subject-title"), `About ${subject.title}`);
  setText(byId("subject-text"), subject.lines.join("\n"));
  setText(byId("subject-shortfall"), shortfall(subject));
}
