// The user's work, in the browser's IndexedDB. An entry is a short heading and any number of parts.
// Each part is written alone, so a long recording is only appended to, and two tabs that add to one
// conversation do not overwrite each other.

import { unsafeToLeave } from "./leaving.js";

const FORMAT_VERSION = 1;
const PAUSE_MS = 400; // between writes of an entry that keeps changing

const database = new Promise((resolve, reject) => {
  const opening = indexedDB.open("antiphon", FORMAT_VERSION);
  opening.onupgradeneeded = () => {
    opening.result.createObjectStore("entries", { keyPath: "id" });
    opening.result.createObjectStore("parts", { keyPath: ["id", "name"] });
  };
  opening.onsuccess = () => {
    opening.result.onversionchange = () => opening.result.close(); // for a newer page
    resolve(opening.result);
  };
  opening.onerror = () => reject(opening.error);
});
database.catch(() => {}); // each use reports it

/** The result of the request that `act` returns, once the transaction is committed. */
async function transact(mode, act) {
  const transaction = (await database).transaction(["entries", "parts"], mode);
  const request = act(transaction.objectStore("entries"), transaction.objectStore("parts"));
  await new Promise((resolve, reject) => {
    transaction.oncomplete = resolve;
    transaction.onabort = () => reject(transaction.error);
  });
  return request.result;
}

const partsOf = (id) => IDBKeyRange.bound([id], [id, []]);

/** A name that sorts by the time at which it was made. */
export const newId = () => `${Date.now()}-${Math.random().toString(36).slice(2, 8)}`;

/** The headings of one kind, oldest first. */
export async function listEntries(kind) {
  const headings = await transact("readonly", (entries) => entries.getAll()).catch(() => []);
  return headings.filter((each) => each.kind === kind).sort((a, b) => a.created - b.created);
}

/** The entries that the browser would not store. It sends `change`. */
export const refusals = Object.assign(new EventTarget(), { entries: new Set() });

/** Something that saves itself as it changes. A subclass reads its parts back in `restore`. */
export class Entry extends EventTarget {
  #unwritten = new Map();
  #refused = new Set();
  #isWriting = false;
  #isDeleted = false;
  #loading;

  constructor(kind, { id = newId(), title = "", created = Date.now() } = {}) {
    super();
    Object.assign(this, { kind, id, title, created });
  }

  load() {
    this.#loading ??= transact("readonly", (_, parts) => parts.getAll(partsOf(this.id)))
      .catch(() => [])
      .then((parts) => this.restore(new Map(parts.map(({ name, value }) => [name, value]))));
    return this.#loading;
  }

  /** @param {string} name  @param {unknown} value  Undefined removes the part. */
  save(name, value) {
    if (this.#isDeleted) return;
    this.#unwritten.set(name, value);
    this.#showSafety();
    if (!this.#isWriting) this.#write();
  }

  async delete() {
    this.#isDeleted = true;
    this.#unwritten.clear();
    this.#refused.clear();
    this.#showSafety();
    await transact("readwrite", (entries, parts) => {
      parts.delete(partsOf(this.id));
      return entries.delete(this.id);
    }).catch(() => {}); // a browser that stores nothing has nothing to delete
  }

  async #write() {
    this.#isWriting = true;
    while (this.#unwritten.size) {
      const parts = [...this.#unwritten];
      this.#unwritten.clear();
      await Promise.all(parts.map(([name, value]) => this.#writePart(name, value)));
      this.#showSafety();
      await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
    }
    this.#isWriting = false;
  }

  async #writePart(name, value) {
    const { id, kind, title, created } = this;
    try {
      await transact("readwrite", (entries, parts) => {
        entries.put({ id, kind, title, created });
        return value === undefined ? parts.delete([id, name]) : parts.put({ id, name, value });
      });
      this.#refused.delete(name);
    } catch {
      if (value === undefined) this.#refused.delete(name);
      else if (!this.#isDeleted) this.#refused.add(name);
    }
  }

  #showSafety() {
    unsafeToLeave(this, this.#unwritten.size > 0 || this.#refused.size > 0);
    refusals.entries[this.#refused.size ? "add" : "delete"](this);
    refusals.dispatchEvent(new Event("change"));
  }
}
