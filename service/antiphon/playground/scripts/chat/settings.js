import { byId } from "../dom.js";
import { Choice } from "../fields.js";
import { modelChoice } from "../service.js";

/**
 * @typedef {object} Settings
 * @property {string} model
 * @property {string | undefined} voice
 * @property {string} system
 * @property {number | undefined} temperature
 * @property {number | undefined} max_tokens
 */

/**
 * The form beside the conversation.
 * @param {import("../service.js").Service} service
 * @param {(model: import("../service.js").Model | undefined) => void} onModel
 * @returns {() => Settings}
 */
export function startSettings(service, onModel) {
  const [model, voice] = [new Choice("chat-model"), new Choice("voice")];
  const tellModel = () => onModel(service.models.find(({ id }) => id === model.value));
  const orNone = (models) => (models.length ? models.map(modelChoice) : [["", "None is served"]]);
  const number = (id) => (byId(id).value === "" ? undefined : byId(id).valueAsNumber);

  service.addEventListener("catalog", () => {
    model.offer(orNone(service.models.filter(({ kind }) => kind === "chat")));
    voice.offer(orNone(service.modelsOf("voice")));
    tellModel();
  });
  byId("chat-model").addEventListener("change", tellModel);
  byId("chat-settings").addEventListener("submit", (event) => event.preventDefault());

  return () => ({
    model: model.value ?? "default",
    voice: voice.value ?? undefined,
    system: byId("system").value.trim(),
    temperature: number("temperature"),
    max_tokens: number("max-tokens"),
  });
}
