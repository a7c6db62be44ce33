// The API key, and the dialog that asks for it. Only a key that the service accepts is stored.

import { byId, setText } from "./dom.js";
import { stored } from "./stored.js";

const REFUSED = "The service did not accept that key. Check it, and try again.";
const UNCHECKED = "The key cannot be checked: the service cannot be reached. Try again once it is.";

const key = stored("sessionStorage", "key");

/** @type {Promise<boolean> | null} */
let asking = null;

export const currentKey = key.get;

/** @param {() => void} onChange */
export function startKey(onChange) {
  const dialog = byId("key-dialog");
  byId("key-open").hidden = !key.get();
  byId("key-open").addEventListener("click", async () => {
    await askForKey();
    onChange();
  });
  byId("key-cancel").addEventListener("click", () => dialog.close());
  byId("key-forget").addEventListener("click", () => {
    key.set("");
    dialog.close();
  });
  byId("key-form").addEventListener("submit", async (event) => {
    event.preventDefault();
    const given = byId("key").value.trim();
    setText(byId("key-error"), "");
    const problem = await problemWith(given);
    if (!dialog.open) return;
    setText(byId("key-error"), problem);
    if (problem) return byId("key").select();
    key.set(given);
    dialog.close("accepted");
  });
}

async function problemWith(given) {
  const headers = { Authorization: `Bearer ${given}` };
  const response = await fetch("v1/models", { headers }).catch(() => null);
  if (response?.ok) return "";
  return response?.status === 401 ? REFUSED : UNCHECKED;
}

/** Whether a good key was given. All who ask while the dialog is open get the same answer. */
export function askForKey({ refused = false } = {}) {
  asking ??= new Promise((resolve) => {
    const dialog = byId("key-dialog");
    byId("key-open").hidden = false;
    byId("key-forget").hidden = !key.get();
    setText(byId("key-error"), refused ? REFUSED : "");
    dialog.returnValue = "";
    dialog.onclose = () => {
      byId("key").value = "";
      asking = null;
      resolve(dialog.returnValue === "accepted");
    };
    dialog.showModal();
  });
  return asking;
}
