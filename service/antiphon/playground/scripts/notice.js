import { advice } from "./advice.js";
import { byId, element } from "./dom.js";

/** @typedef {{label: string, act: () => void}} Remedy */

/** A place where a failure is told, in view, until the next thing is tried. */
export class Notice {
  #node;

  constructor(id) {
    this.#node = byId(id);
  }

  /**
   * @param {Error} error  Work that was cancelled has not failed, and is not shown.
   * @param {Remedy} [remedy]
   */
  report = (error, remedy) => {
    if (error.name === "AbortError") return;
    const button =
      remedy &&
      element(
        "button",
        { type: "button", className: "button small", onclick: remedy.act },
        remedy.label,
      );
    this.#node.replaceChildren(element("span", {}, advice(error)), button ?? "");
    this.#node.scrollIntoView({ block: "nearest" });
  };

  /** Does something that the user asked for, in place of whatever failed before. */
  async attempt(act) {
    this.clear();
    try {
      await act();
    } catch (error) {
      this.report(error);
    }
  }

  clear() {
    this.#node.replaceChildren();
  }
}
