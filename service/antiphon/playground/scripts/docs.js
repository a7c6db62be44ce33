// The OpenAPI page. The document has the examples. This adds those that no document can hold.

const METHOD_ORDER = ["put", "post", "get", "patch", "delete"]; // a thing is made before it is read
const LATEST_RESPONSE = /\/v1\/responses\/latest\b/;

const spec = await (await fetch("openapi.json")).json();

// Only the browser knows under which prefix a proxy serves the API.
spec.servers = [{ url: new URL(".", location.href).href.replace(/\/$/, "") }];
spec.components.securitySchemes = { "API key": { type: "http", scheme: "bearer" } };
spec.security = [{ "API key": [] }];
spec.info.description =
  `Try it in the [playground](${spec.servers[0].url}/). The examples here work from top to ` +
  "bottom, or say what they need. On this page, the response id `latest` means the last response " +
  "that it made.";

const dark = matchMedia("(prefers-color-scheme: dark)").matches;
document.documentElement.classList.toggle("dark-mode", dark);

let responseId = "latest";

SwaggerUIBundle({
  spec,
  dom_id: "#swagger",
  validatorUrl: null,
  defaultModelsExpandDepth: 0,
  operationsSorter: (a, b) =>
    METHOD_ORDER.indexOf(a.get("method")) - METHOD_ORDER.indexOf(b.get("method")),
  requestInterceptor(request) {
    request.url = request.url.replace(LATEST_RESPONSE, `/v1/responses/${responseId}`);
    return request;
  },
  responseInterceptor(response) {
    if (response.body?.object === "response") responseId = response.body.id;
    // Swagger UI's own player would fetch the audio again, with a GET.
    const [, format] = response.headers["content-type"]?.match?.(/^audio\/(\w+)/) ?? [];
    if (format) {
      const name = `speech.${format.replace("mpeg", "mp3")}`;
      response.headers["content-disposition"] = `attachment; filename="${name}"`;
    }
    return response;
  },
});

// Each form's audio starts out as the first sample.
const [{ url }] = await (await fetch("assets/samples.json")).json();
const sample = new File([await (await fetch(url)).blob()], url.split("/").pop());
const filled = new WeakSet();

function fillAudio() {
  for (const input of document.querySelectorAll('[data-property-name="file"] input:enabled')) {
    if (input.type !== "file" || filled.has(input)) continue;
    filled.add(input);
    const transfer = new DataTransfer();
    transfer.items.add(sample);
    input.files = transfer.files;
    input.dispatchEvent(new Event("change", { bubbles: true }));
  }
}

const changes = { subtree: true, childList: true, attributeFilter: ["disabled"] };
new MutationObserver(fillAudio).observe(document.body, changes);
fillAudio();
