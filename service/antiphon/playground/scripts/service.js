import { getJson } from "./api.js";

const POLL_MS = 2000;
const CATALOG = ["v1/models", "v1/lms", "v1/keywords"];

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

/** What the service says of itself. Sends `status` at each poll, and `catalog` once it is read. */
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
  /** The models and replicas that there were when the catalog was read. */
  #catalogOf = "";
  #readings = 0;
  #latestRead = 0;

  /**
   * Polls the status while the page can be seen. Reading the catalog adds to the service's log, so
   * that waits for a sign that it matters. Only the first time does it ask for a key.
   */
  async watch() {
    addEventListener("focus", () => this.refresh());
    addEventListener("focusin", ({ target }) => target.matches?.("select") && this.refresh());
    await this.refresh({ quiet: false });
    while (true) {
      await new Promise((resolve) => setTimeout(resolve, POLL_MS));
      if (!document.hidden) await this.#poll({ quiet: true }, false);
    }
  }

  refresh(options = { quiet: true }) {
    return this.#poll(options, true);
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

  async #poll(options, readsCatalog) {
    try {
      const status = await getJson("v1/status", options);
      const served = [...status.models, ...status.other_models];
      const states = JSON.stringify(served.map((m) => [m.name, m.state, m.replicas.length]));
      if (readsCatalog || states !== this.#catalogOf) await this.#readCatalog(served);
      [this.status, this.error, this.served, this.#catalogOf] = [status, null, served, states];
    } catch (error) {
      [this.status, this.error, this.#catalogOf] = [null, error, ""];
    }
    this.dispatchEvent(new Event("status"));
  }

  async #readCatalog(served) {
    const reading = ++this.#readings;
    const [models, ...stored] = await Promise.all(
      CATALOG.map((path) => getJson(path, { quiet: true })),
    );
    if (reading < this.#latestRead) return; // it was overtaken
    [this.#latestRead, this.served] = [reading, served];
    this.models = [...models.data, ...models.voices];
    [this.lms, this.keywordLists] = stored.map(({ data }) => data.map(({ name }) => name));
    this.dispatchEvent(new Event("catalog"));
  }
}
