import { byId, element, icon } from "../dom.js";
import { readAsDataUrl, takeChoices, takeDrops } from "../files.js";
import { Entry } from "../library.js";

/** @typedef {{name: string, url: string}} Image  The URL is a `data:` one. */

/** The images that will go with the next message: chosen, dropped or pasted. */
export class Attachments extends Entry {
  /** @type {Image[]} */
  #images = [];
  #refusal = "";

  /** @param {import("../notice.js").Notice} notice */
  constructor(notice) {
    super("draft", { id: "attachments" });
    this.load();
    const add = (files) => notice.attempt(() => this.#add(files));
    takeChoices(byId("attach"), byId("image"), add);
    takeDrops(byId("chat-panel"), add);
    byId("attach").addEventListener("click", () => {
      if (this.#refusal) notice.report(new Error(this.#refusal));
    });
    byId("draft").addEventListener("paste", (event) => {
      const { files, types } = event.clipboardData;
      // Office programs copy a picture of the text along with the text.
      if (files.length && !types.includes("text/plain")) add([...files]);
    });
  }

  restore(parts) {
    this.images = [...(parts.get("images") ?? []), ...this.images];
  }

  get images() {
    return this.#images;
  }

  set images(images) {
    if (images.length || this.#images.length) this.save("images", images);
    this.#images = images;
    byId("attachments").replaceChildren(...images.map((image) => this.#thumbnail(image)));
  }

  /** @param {import("../service.js").Model | undefined} model */
  suit(model) {
    const blind = model && !model.images;
    this.#refusal = blind
      ? `the model ${model.id} takes no images. Choose or serve one that does`
      : "";
    byId("attach").ariaDisabled = String(Boolean(blind));
  }

  async #add(files) {
    if (this.#refusal) throw new Error(this.#refusal);
    for (const file of files) {
      // With no type it may be anything, and the service judges it by its content.
      if (file.type && !file.type.startsWith("image/")) {
        throw new Error(
          `the file ${file.name} is not an image. To transcribe it, drop it on Transcribe`,
        );
      }
      const url = await readAsDataUrl(file);
      this.images = [...this.images, { name: file.name, url }];
    }
  }

  #thumbnail(image) {
    const remove = () => {
      this.images = this.images.filter((other) => other !== image);
      byId("draft").focus();
    };
    return element(
      "div",
      { className: "attachment" },
      element("img", { src: image.url, alt: image.name }),
      element(
        "button",
        { type: "button", ariaLabel: `Remove ${image.name}`, onclick: remove },
        icon("close"),
      ),
    );
  }
}
