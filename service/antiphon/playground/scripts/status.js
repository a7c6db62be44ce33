// The status panel.

import { byId, element } from "./dom.js";
import { bytes, capitalised, count, sentence } from "./format.js";

const SHARD_LABELS = { kv_heads: "KV heads", cache_tokens: "Cache, in tokens" };

/** @param {import("./service.js").Service} service */
export function startStatus(service) {
  let shown = "";

  service.addEventListener("status", () => {
    const { status } = service;
    if (shown === JSON.stringify(status)) return; // so that text stays selected
    shown = JSON.stringify(status);
    byId("status-panel").replaceChildren(...(status ? overview(status) : []));
  });
}

function overview({ version, models: listed, other_models }) {
  const models = [...listed, ...other_models];
  const summary = `Antiphon ${version}, with ${count(models.length, "model")}.`;
  return [element("p", { className: "hint" }, summary), ...models.map(modelCard)];
}

function modelCard(model) {
  const { name, kind, source, state, memory_bytes, replicas } = model;
  const held = Object.entries(memory_bytes).map(([device, size]) => `${bytes(size)} on ${device}`);
  return element(
    "article",
    { className: "card model", ariaLabel: name },
    element(
      "header",
      {},
      element("h2", {}, name),
      element("span", { className: "tag" }, kind),
      element("span", { className: "tag" }, state),
      source && source !== name && element("code", {}, source),
    ),
    held.length > 0 && element("p", { className: "hint" }, `Memory: ${held.join(", ")}`),
    ...replicas.map((replica, number) => replicaSection(replica, number, kind)),
    !replicas.length && absence(model),
  );
}

function absence({ source, state, error, load }) {
  if (load && state === "unloaded") {
    return element("p", { className: "hint" }, "It loads at its next request.");
  }
  const isLoading = state === "loading" || !source;
  const usual = isLoading ? "It is still loading." : "It has no worker at the moment.";
  return element("p", { className: "notice caution" }, error ? sentence(error) : usual);
}

function replicaSection({ requests, live_streams, ranks }, number, kind) {
  const { batches, batch_items } = ranks[0];
  const load = [
    ["Open requests", requests],
    ...(kind === "speech" ? [["Live streams", live_streams]] : []),
    ["Batches", batches.toLocaleString("en")],
    ["Mean batch", batches ? (batch_items / batches).toFixed(1) : "–"],
  ];
  return element(
    "section",
    { className: "replica" },
    element("div", {}, element("h3", {}, `Replica ${number + 1}`), facts("load", load)),
    element("div", { className: "ranks" }, ...ranks.map(rankTile)),
  );
}

function rankTile({ rank, device, host, pid, paths, shard, weight_bytes, notes }) {
  const rows = [
    ...Object.entries(shard).map(([part, held]) => [SHARD_LABELS[part] ?? capitalised(part), held]),
    ...(weight_bytes === null ? [] : [["Weights", bytes(weight_bytes)]]),
    ...Object.entries(paths).map(([part, code]) => [`${capitalised(part)} code`, code]),
    ["Host", host],
    ["Process", pid],
  ];
  return element(
    "div",
    { className: "rank" },
    element("h4", {}, `Rank ${rank}`, element("span", { className: "tag" }, device)),
    facts("facts", rows),
    ...notes.map((note) => element("p", { className: "hint" }, note)),
  );
}

function facts(className, rows) {
  const row = ([term, value]) =>
    element("div", {}, element("dt", {}, term), element("dd", {}, String(value)));
  return element("dl", { className }, ...rows.map(row));
}
