// What the whole page should know: the service's health, a model's loading, and storage that fails.

import { advice } from "./advice.js";
import { byId, setText } from "./dom.js";
import { clock } from "./format.js";
import { refusals } from "./library.js";

const NOT_STORED =
  "This browser is not storing your work: its storage is full or switched off. Download what " +
  "you need before you leave, or delete something under Recent.";

/** @param {import("./service.js").Service} service */
export function startBanners(service) {
  /** @type {Map<string, number>} When each model was first seen to be loading. */
  let loadingSince = new Map();

  service.addEventListener("status", () => {
    const { status, error } = service;
    const [state, word] = health(status, error);
    byId("health").dataset.state = state;
    setText(byId("health"), word);
    setText(byId("service-error"), error ? advice(error) : "");

    const loading = status ? service.served.filter(({ state }) => state === "loading") : [];
    loadingSince = new Map(loading.map(({ name }) => [name, loadingSince.get(name) ?? Date.now()]));
    const names = [...loadingSince.keys()].join(" and ");
    const seconds = (Date.now() - Math.min(...loadingSince.values())) / 1000;
    setText(
      byId("loading-models"),
      names && `Loading ${names}. The first time, that includes a download.`,
    );
    setText(byId("loading-time"), names && clock(seconds));
    byId("loading").classList.toggle("shown", Boolean(names));
  });
  refusals.addEventListener("change", () => {
    setText(byId("storage-error"), refusals.entries.size ? NOT_STORED : "");
  });
}

function health(status, error) {
  if (error) return ["down", error.status === 401 ? "Needs a key" : "Unreachable"];
  return status.ready ? ["ready", "Ready"] : ["waiting", "Not ready"];
}
