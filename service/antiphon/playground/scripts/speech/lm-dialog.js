// Makes an LM from the user's own text. The text stays in the dialog, whatever happens.

import { request } from "../api.js";
import { byId, setText } from "../dom.js";
import { Notice } from "../notice.js";

const GENERAL_ENGLISH = "en-us";

/**
 * @param {import("../service.js").Service} service
 * @param {(name: string) => void} onMade
 */
export function startLmDialog(service, onMade) {
  const notice = new Notice("lm-error");
  const [dialog, submit] = [byId("lm-dialog"), byId("lm-make")];

  async function make() {
    const name = byId("lm-name").value;
    const body = byId("lm-file").files[0] ?? new Blob([byId("lm-text").value.trim()]);
    if (!body.size) throw new Error("paste some text, or choose a file that has some");
    const mixes = byId("lm-base").checked && service.lms.includes(GENERAL_ENGLISH);
    if (service.lms.includes(name) && !confirm(`Replace the language model “${name}”?`)) return;
    const path = `v1/lms/${name}${mixes ? `?base=${GENERAL_ENGLISH}` : ""}`;
    const key = byId("admin-key").value.trim() || undefined;
    try {
      await request(path, { method: "PUT", body, key });
    } catch (error) {
      throw error.code === "admin_key_required" || (key && error.status === 401)
        ? askForAdminKey(key)
        : error;
    }
    await service.refresh();
    dialog.close();
    onMade(name);
  }

  byId("lm-open").addEventListener("click", () => {
    byId("lm-base").parentElement.hidden = !service.lms.includes(GENERAL_ENGLISH);
    dialog.showModal();
  });
  byId("lm-close").addEventListener("click", () => dialog.close());
  byId("lm-text").addEventListener("input", () => (byId("lm-file").value = ""));
  byId("lm-form").addEventListener("submit", async (event) => {
    event.preventDefault();
    if (submit.ariaDisabled === "true") return;
    submit.ariaDisabled = "true";
    setText(submit, "Making it…");
    await notice.attempt(() =>
      make().catch((error) => {
        if (!dialog.open) dialog.showModal();
        throw error;
      }),
    );
    submit.ariaDisabled = "false";
    setText(submit, "Make and use it");
  });
}

function askForAdminKey(refused) {
  byId("admin-key").parentElement.hidden = false;
  byId("admin-key").focus();
  return new Error(
    refused
      ? "the service did not accept that admin key. Check it, and try again"
      : "storing a language model takes the admin key. Ask whoever runs the service, and give it here",
  );
}
