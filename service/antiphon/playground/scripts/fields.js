// Form controls that keep what was typed or chosen.

import { byId, element, setText } from "./dom.js";
import { stored } from "./stored.js";

const memoryOf = (control) => stored("localStorage", `v1.field.${control.id}`);

/** Every control with `data-kept` comes back after a reload as it was left. */
export function keepFields() {
  for (const control of document.querySelectorAll("[data-kept]")) {
    const memory = memoryOf(control);
    if (control.type === "checkbox") {
      if (memory.get()) control.checked = memory.get() === "true";
      control.addEventListener("input", () => memory.set(String(control.checked)));
    } else {
      if (memory.get()) control.value = memory.get();
      control.addEventListener("input", () => memory.set(control.value));
    }
  }
}

/** Writes in a field as the user would, so that it is kept too. */
export function fill(control, value) {
  control.value = value;
  control.dispatchEvent(new Event("input"));
}

/** A list of what the service offers. If the chosen one goes, it says so under the list. */
export class Choice {
  #select;
  #memory;
  #wanted;
  #note = element("p", { className: "notice caution", role: "status" });

  constructor(id) {
    this.#select = byId(id);
    this.#memory = memoryOf(this.#select);
    this.#wanted = this.#memory.get();
    this.#select.after(this.#note);
    this.#select.addEventListener("change", () => this.choose(this.#select.value));
  }

  /** Null for the choice that leaves it to the service. */
  get value() {
    return (this.#select.options.length ? this.#select.value : this.#wanted) || null;
  }

  choose(value) {
    this.#select.value = this.#wanted = value;
    this.#memory.set(value);
    setText(this.#note, "");
  }

  /**
   * @param {[value: string, label: string][]} choices  The first is the usual one.
   * @param {(value: string) => string} name  Of a choice that is missing.
   */
  offer(choices, name = (value) => `“${value}”`) {
    const select = this.#select;
    const present = [...select.options].map((option) => [option.value, option.text]);
    if (JSON.stringify(present) !== JSON.stringify(choices)) {
      select.replaceChildren(...choices.map(([value, label]) => new Option(label, value)));
    }
    const isOffered = choices.some(([value]) => value === this.#wanted);
    const value = isOffered ? this.#wanted : choices[0][0];
    if (select.value !== value) select.value = value;
    this.#memory.set(isOffered ? value : ""); // so that it is said until a reload, not for ever
    const isGone = Boolean(this.#wanted) && !isOffered;
    const said = isGone
      ? `${name(this.#wanted)} is no longer offered. Choose another, or go on with this.`
      : "";
    setText(this.#note, said);
    if ("optional" in select.dataset) select.parentElement.hidden = choices.length < 2 && !isGone;
  }
}
