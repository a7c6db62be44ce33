// Talks to the service. Paths are relative to the page, so a proxy may serve it under a prefix.

import { askForKey, currentKey } from "./key.js";

export class ApiError extends Error {
  /** From the API's error object. The status is 0 if the service did not answer with one. */
  constructor({ message, code, param, event_id: eventId }, status = 0) {
    super(message);
    Object.assign(this, { code, param, eventId, status });
  }

  /** One that the page has found itself. advice.js has its words. */
  static of(code) {
    return new ApiError({ message: code, code });
  }
}

/**
 * @typedef {object} RequestOptions
 * @property {FormData | Blob | object} [body]
 * @property {string} [method]
 * @property {string} [key]  In place of the page's own.
 * @property {AbortSignal} [signal]
 * @property {boolean} [quiet]
 */

/**
 * A response that succeeded. If a key is needed it asks for one and tries again, unless `quiet`.
 * @param {string} path
 * @param {RequestOptions} options
 */
export async function request(path, options = {}) {
  while (true) {
    const key = options.key ?? currentKey();
    const response = await send(path, { ...options, key });
    if (response.ok) return response;
    const error = await refusal(response, options.signal);
    if (response.status !== 401 || options.key) throw error;
    if (key !== currentKey()) continue;
    if (options.quiet || !(await askForKey({ refused: Boolean(key) }))) throw error;
  }
}

export const getJson = async (path, options) => (await request(path, options)).json();

/** The server-sent events of a request. A stream that fails or is cut off throws. */
export async function* events(path, options) {
  const response = await request(path, options);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  while (true) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    options.signal?.throwIfAborted();
    if (done) throw ApiError.of("connection_lost");
    const lines = value.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop();
    for (const line of lines.filter((line) => line.startsWith("data:"))) {
      const data = line.slice("data:".length).trim();
      if (data === "[DONE]") return;
      const event = JSON.parse(data);
      if (event.error) throw new ApiError(event.error, event.status);
      yield event;
    }
  }
}

/** A socket that is connecting. Browsers cannot set its headers, so the key is a subprotocol. */
export function openSocket(path) {
  const url = new URL(path, location.href);
  url.protocol = url.protocol.replace("http", "ws");
  const key = encodeURIComponent(currentKey()).replaceAll("(", "%28").replaceAll(")", "%29");
  return new WebSocket(url, key ? ["realtime", `openai-insecure-api-key.${key}`] : ["realtime"]);
}

async function send(path, { body, method = body ? "POST" : "GET", key, signal }) {
  const headers = key ? { Authorization: `Bearer ${key}` } : {};
  const file = body instanceof FormData ? body.get("file") : body instanceof Blob && body;
  if (body && !file) {
    headers["Content-Type"] = "application/json";
    body = JSON.stringify(body);
  }
  try {
    return await fetch(path, { method, headers, body, signal });
  } catch {
    signal?.throwIfAborted();
    // A file that has been moved or changed fails in the same way as a service that is down.
    const isReadable =
      !file ||
      (await file
        .slice(0, 1)
        .arrayBuffer()
        .catch(() => false));
    throw ApiError.of(isReadable ? "unreachable" : "unreadable_file");
  }
}

/** A proxy's refusal has a status, but not the service's body. */
async function refusal(response, signal) {
  const body = await response.json().catch(() => null);
  signal?.throwIfAborted();
  const status = `${response.status} ${response.statusText}`.trim();
  return new ApiError(body?.error ?? { message: `the server answered ${status}` }, response.status);
}
