import { getJson, request } from "../api.js";
import { byId, element, icon } from "../dom.js";

/**
 * Offers the bundled clips, each with the keywords that it needs.
 * @param {import("../notice.js").Notice} notice
 * @param {(file: File, heading: {id: string, title: string}, keywords: string[]) => void} onChoose
 */
export async function offerSamples(notice, onChoose) {
  async function choose({ url, title, keywords }) {
    const audio = await (await request(url)).blob();
    const file = new File([audio], url.split("/").pop(), { type: audio.type });
    onChoose(file, { id: url, title: `${title} (synthetic voice)` }, keywords);
  }

  const samples = await getJson("assets/samples.json");
  const buttons = samples.map((sample) =>
    element(
      "button",
      { className: "sample", onclick: () => notice.attempt(() => choose(sample)) },
      icon("play"),
      sample.title,
    ),
  );
  byId("samples").replaceChildren(...buttons);
  byId("first-sample").hidden = false;
  byId("first-sample").addEventListener("click", () => {
    buttons[0].focus({ preventScroll: true }); // this button is about to go
    buttons[0].click();
  });
}
