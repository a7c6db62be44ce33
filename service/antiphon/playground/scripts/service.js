import { getJson } from "./api.js";

const POLL_MS = 2000;

/**
 * @typedef {object} Model
 * @property {string} id
 * @property {"speech" | "chat" | "voice"} kind
 * @property {string | null} parent  Set for an alias or an adapter.
 * @property {boolean} images
 * @property {string[]} languages
 * @property {string | null} default_lm
 * @property {string | null} default_keyword_list
 * @property {"unloaded" | "loading" | "loaded" | "failed"} state
 */

const STATE_NOTES = { unloaded: "not loaded", loading: "loading", failed: "failed" };

/** @param {Model} model  @returns {[value: string, label: string]} */
export function modelChoice({ id, parent, state }) {
  const notes = [parent, STATE_NOTES[state]].filter(Boolean);
  return [id, notes.length ? `${id} (${notes.join(", ")})` : id];
}

/** What the service says of itself. Sends `status` at each poll, and `catalog` after a change. */
export class Service extends EventTarget {
  /** The body of `/v1/status`, or null with `error` to say why. */
  status = null;
  /** @type {import("./api.js").ApiError | null} */
  error = null;
  /** @type {Model[]} This and the rest are as last heard, and outlast a lost connection. */
  models = [];
  /** @type {string[]} */
  lms = [];
  /** @type {string[]} */
  keywordLists = [];
  /** The status of every model, of whatever kind. */
  served = [];
  #catalog = "";
  #polls = 0;
  #latestAnswered = 0;

  /** Polls while the page can be seen. Only the first time does it ask for a key. */
  async watch() {
    document.addEventListener("visibilitychange", () => document.hidden || this.refresh());
    await this.refresh({ quiet: false });
    while (true) {
      await new Promise((resolve) => setTimeout(resolve, POLL_MS));
      if (!document.hidden) await this.refresh();
    }
  }

  async refresh({ quiet = true } = {}) {
    const poll = ++this.#polls;
    const paths = ["v1/status", "v1/models", "v1/lms", "v1/keywords"];
    const answer = await Promise.all(paths.map((path) => getJson(path, { quiet }))).catch((e) => e);
    if (quiet && poll < this.#latestAnswered) return; // it was overtaken
    this.#latestAnswered = Math.max(poll, this.#latestAnswered);
    if (answer instanceof Error) [this.status, this.error] = [null, answer];
    else this.#take(...answer);
    this.dispatchEvent(new Event("status"));
  }

  /** Throws unless the service answers, takes the key, and has a model of each kind. */
  async require(...kinds) {
    await this.refresh({ quiet: false }); // a refused socket would give no reason
    if (this.error) throw this.error;
    const missing = kinds.find((kind) => !this.has(kind));
    if (missing) {
      throw new Error(`this service has no ${missing} model. Ask whoever runs it to add one`);
    }
  }

  has(kind) {
    return this.served.some((model) => model.kind === kind);
  }

  /** Its own names only: no alias or adapter. */
  modelsOf(kind) {
    return this.models.filter((model) => model.kind === kind && !model.parent);
  }

  #take(status, models, lms, lists) {
    [this.status, this.error] = [status, null];
    this.served = [...status.models, ...status.other_models];
    this.models = [...models.data, ...models.voices];
    [this.lms, this.keywordLists] = [lms, lists].map(({ data }) => data.map(({ name }) => name));
    const catalog = JSON.stringify([this.models, this.lms, this.keywordLists, this.served.length]);
    if (catalog === this.#catalog) return;
    this.#catalog = catalog;
    this.dispatchEvent(new Event("catalog"));
  }
}
