import { getJson } from "./api.js";

const POLL_MS = 2000;

/**
 * @typedef {object} Model
 * @property {string} id
 * @property {"speech" | "chat"} kind
 * @property {string | null} parent  Set for an alias or an adapter.
 * @property {boolean} images
 * @property {string | null} default_lm
 * @property {"unloaded" | "loading" | "loaded" | "failed"} state
 */

const STATE_NOTES = { unloaded: "not loaded", loading: "loading", failed: "failed" };

/** @param {Model} model */
export function modelLabel({ id, parent, state }) {
  const notes = [parent, STATE_NOTES[state]].filter(Boolean);
  return notes.length ? `${id} (${notes.join(", ")})` : id;
}

/** What the service says of itself. Sends `status` at each poll, and `catalog` after a change. */
export class Service extends EventTarget {
  /** The body of `/v1/status`, or null with `error` to say why. */
  status = null;
  /** @type {import("./api.js").ApiError | null} */
  error = null;
  /** @type {Model[]} */
  models = [];
  /** @type {string[]} */
  lms = [];
  /** The models and replicas that there were when the catalog was read. */
  #catalogOf = "";

  /** Polls while the page can be seen. Only the first time does it ask for a key. */
  async watch() {
    addEventListener("focus", () => this.refresh()); // an LM may have been uploaded meanwhile
    await this.#poll(false);
    while (true) {
      await new Promise((resolve) => setTimeout(resolve, POLL_MS));
      if (!document.hidden) await this.#poll(true);
    }
  }

  refresh() {
    this.#catalogOf = "";
    return this.#poll(true);
  }

  async #poll(quiet) {
    try {
      const status = await getJson("v1/status", { quiet });
      await this.#readCatalog(status);
      [this.status, this.error] = [status, null];
    } catch (error) {
      [this.status, this.error, this.#catalogOf] = [null, error, ""];
    }
    this.dispatchEvent(new Event("status"));
  }

  async #readCatalog(status) {
    const served = JSON.stringify(
      status.models.map((model) => [model.name, model.state, model.replicas.length]),
    );
    if (served === this.#catalogOf) return;
    const [models, lms] = await Promise.all(
      ["v1/models", "v1/lms"].map((path) => getJson(path, { quiet: true })),
    );
    this.models = models.data;
    this.lms = lms.data.map((lm) => lm.name);
    this.#catalogOf = served;
    this.dispatchEvent(new Event("catalog"));
  }
}
