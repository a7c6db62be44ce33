import { byId, submitOnEnter } from "../dom.js";
import { Choice, fill } from "../fields.js";
import { languageName } from "../format.js";
import { modelChoice } from "../service.js";
import { NONE } from "./options.js";

const FIXED_WHILE_LIVE = ["speech-model", "language", "text-format", "compare"];

/** The forms that say how to transcribe: the model and its output, and the jargon to expect. */
export class Steering {
  #service;
  #model = new Choice("speech-model");
  #language = new Choice("language");
  #speakers = new Choice("speakers");
  #lm = new Choice("lm");
  #list = new Choice("keyword-list");

  /**
   * @param {import("../service.js").Service} service
   * @param {() => void} onApply
   */
  constructor(service, onApply) {
    this.#service = service;
    service.addEventListener("catalog", () => this.#offer());
    submitOnEnter(byId("keywords"));
    for (const form of [byId("steering"), byId("speech-options")]) {
      form.addEventListener("submit", (event) => {
        event.preventDefault();
        onApply();
      });
      form.addEventListener("change", ({ target }) => {
        if (target === byId("keywords")) return;
        if (service.served.length) this.#offer();
        onApply();
      });
    }
  }

  /** @returns {import("./options.js").Options} */
  get options() {
    const fields = {
      model: this.#model.value ?? "default",
      language: this.#language.value,
      text_format: byId("text-format").value || null,
      lm: this.#lm.value,
      keyword_list: this.#list.value,
      keywords: this.#keywords,
      speakers: this.#speakers.value,
      translate: byId("translate").checked,
    };
    return { fields, compares: byId("compare").checked, models: this.#service.models };
  }

  addKeywords(keywords) {
    const present = this.#keywords;
    const added = keywords.filter((keyword) => !present.includes(keyword));
    if (added.length) fill(byId("keywords"), [...present, ...added].join(", "));
  }

  chooseLm(name) {
    this.#lm.choose(name);
    this.#offer();
  }

  /** A live stream and its plain twin must stay alike in all but jargon. */
  setLive(live) {
    for (const id of FIXED_WHILE_LIVE) byId(id).disabled = live;
  }

  get #keywords() {
    const typed = byId("keywords").value.split(/[,;\n\t，、]/);
    return [...new Set(typed.map((keyword) => keyword.trim()).filter(Boolean))];
  }

  #offer() {
    const service = this.#service;
    const models = service.modelsOf("speech");
    this.#model.offer([["", "Automatic"], ...models.map(modelChoice)]);
    const chosen = models.filter(({ id }) => id === (this.#model.value ?? id));

    const codes = new Set(chosen.flatMap(({ languages }) => languages));
    const languages = [...codes].map((code) => [code, languageName(code)]);
    languages.sort(([, a], [, b]) => a.localeCompare(b));
    this.#language.offer([["", "Detect"], ...languages], languageName);

    const counts = ["2", "3", "4", "5", "6", "7", "8"].map((n) => [n, `${n} speakers`]);
    const ways = service.has("speakers") ? [["auto", "Tell apart"], ...counts] : [];
    this.#speakers.offer([["", "Off"], ...ways], () => "Telling speakers apart");

    this.#lm.offer(storedChoices(service.lms, chosen[0]?.default_lm));
    this.#list.offer(storedChoices(service.keywordLists, chosen[0]?.default_keyword_list));
  }
}

function storedChoices(names, usual) {
  const named = names.map((name) => [name, name]);
  if (!usual || usual === NONE) return [["", "None"], ...named];
  return [["", `${usual} (default)`], ...named, [NONE, "None"]];
}
