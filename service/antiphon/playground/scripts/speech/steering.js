import { byId, setChoices, submitOnEnter } from "../dom.js";
import { count } from "../format.js";
import { modelLabel } from "../service.js";

/** @typedef {{model: string, lm: string | null, keywords: string[]}} Fields */

const NO_LM = "none";

/** @returns {Fields} */
export const plainFields = ({ model }) => ({ model, lm: NO_LM, keywords: [] });

export const isPlain = ({ lm, keywords }) => lm === NO_LM && !keywords.length;

export function describe({ lm, keywords }) {
  const terms = keywords.length ? count(keywords.length, "keyword") : "no keywords";
  return `${lm === NO_LM ? "no" : (lm ?? "default")} LM, ${terms}`;
}

/** The form that says what to expect: keywords, an LM and a model. */
export class Steering {
  #service;

  /**
   * @param {import("../service.js").Service} service
   * @param {() => void} onApply
   */
  constructor(service, onApply) {
    this.#service = service;
    service.addEventListener("catalog", () => this.#offer());
    this.#offer();
    submitOnEnter(byId("keywords"));
    byId("steering").addEventListener("submit", (event) => {
      event.preventDefault();
      onApply();
    });
    for (const id of ["lm", "speech-model", "compare"]) {
      byId(id).addEventListener("change", () => {
        this.#offer();
        onApply();
      });
    }
  }

  /** @returns {Fields} */
  get fields() {
    const typed = byId("keywords").value.split(/[,;\n\t，、]/);
    return {
      model: byId("speech-model").value || "default",
      lm: byId("lm").value || this.#defaultLm,
      keywords: [...new Set(typed.map((keyword) => keyword.trim()).filter(Boolean))],
    };
  }

  get compares() {
    return byId("compare").checked;
  }

  addKeywords(keywords) {
    const present = this.fields.keywords;
    const added = keywords.filter((keyword) => !present.includes(keyword));
    if (added.length) byId("keywords").value = [...present, ...added].join(", ");
  }

  /** A live stream keeps its model, and its plain twin cannot begin late. */
  setLive(live) {
    byId("speech-model").disabled = byId("compare").disabled = live;
  }

  get #defaultLm() {
    const chosen = byId("speech-model").value;
    return this.#service.models.find((model) => model.id === chosen)?.default_lm ?? null;
  }

  #offer() {
    const models = this.#service.models.filter((model) => model.kind === "speech" && !model.parent);
    setChoices(
      byId("speech-model"),
      models.map((model) => [model.id, modelLabel(model)]),
    );
    byId("speech-model-field").hidden = models.length < 2;

    const usual = this.#defaultLm;
    const label = (name) => (name === NO_LM ? "None" : name);
    const others = [...this.#service.lms, NO_LM].filter((name) => name !== usual);
    setChoices(byId("lm"), [
      ["", usual ? `${label(usual)} (default)` : "Default"],
      ...others.map((name) => [name, label(name)]),
    ]);
  }
}
