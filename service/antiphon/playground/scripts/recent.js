import { byId, element, icon, setText } from "./dom.js";
import { moment } from "./format.js";
import { listEntries } from "./library.js";
import { stored } from "./stored.js";

/** @typedef {import("./library.js").Entry} Entry */

/** A panel's list of earlier work. Opening one thing never ends another: only Delete does. */
export class Recent {
  /** @type {Entry | null} */
  current = null;
  /** @type {Map<Entry, HTMLElement>} */
  #rows = new Map();
  #wanted = null;
  #kind;
  #list;
  #openId;
  #panel;

  /**
   * @param {string} kind
   * @param {{mayLeave: () => boolean, onOpen: (entry: Entry | null) => void}} panel
   */
  constructor(kind, panel) {
    this.#kind = kind;
    this.#panel = panel;
    this.#list = byId(`${kind}-list`);
    this.#openId = stored("sessionStorage", `v1.open-${kind}`);
  }

  /** Lists what is stored, and opens what this tab had open before a reload. */
  async restore(Kind) {
    const entries = (await listEntries(this.#kind)).map((heading) => new Kind(heading));
    for (const entry of entries) if (!this.find(entry.id)) this.#add(entry);
    const last = this.find(this.#openId.get());
    if (last && !this.#wanted) await this.open(last);
    this.show();
  }

  find(id) {
    return [...this.#rows.keys()].find((entry) => entry.id === id);
  }

  /** @param {Entry | null} entry */
  async open(entry) {
    this.#wanted = entry;
    await entry?.load();
    if (entry && !this.#rows.has(entry)) this.#add(entry);
    if (entry !== this.#wanted) return this.show();
    this.current = entry;
    this.#openId.set(entry?.id ?? "");
    this.show();
    this.#panel.onOpen(entry);
  }

  /** An entry is listed once it has a title. */
  show() {
    for (const [entry, row] of this.#rows) {
      const [opener, remover] = row.children;
      row.hidden = !entry.title;
      setText(opener.firstChild, entry.title);
      opener.ariaCurrent = String(entry === this.current);
      remover.ariaLabel = `Delete ${entry.title}`;
    }
    this.#list.parentElement.hidden = ![...this.#rows.keys()].some(({ title }) => title);
  }

  #add(entry) {
    const open = () => entry !== this.current && this.#panel.mayLeave() && this.open(entry);
    const when = element("span", { className: "time" }, moment(entry.created));
    const row = element(
      "li",
      {},
      element("button", { className: "opener", onclick: open }, element("span"), when),
      element("button", { title: "Delete", onclick: () => this.#delete(entry) }, icon("close")),
    );
    this.#rows.set(entry, row);
    this.#list.prepend(row);
  }

  async #delete(entry) {
    if (entry === this.current && !this.#panel.mayLeave()) return;
    if (!confirm(`Delete “${entry.title}” from this browser? That cannot be undone.`)) return;
    await entry.delete();
    this.#rows.get(entry).remove();
    this.#rows.delete(entry);
    if (entry === this.current) await this.open(null);
    this.show();
    this.#list.querySelector("li:not([hidden]) button")?.focus();
  }
}
