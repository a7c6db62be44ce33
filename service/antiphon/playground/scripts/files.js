// The ways in which files come to the page and leave it.

/**
 * Takes files that are dropped anywhere on the page while this panel is open.
 * @param {HTMLElement} panel
 * @param {(files: File[]) => void} take
 */
export function takeDrops(panel, take) {
  const holdsFiles = (event) => event.dataTransfer?.types.includes("Files");

  addEventListener("dragover", (event) => {
    if (!holdsFiles(event)) return;
    event.preventDefault(); // or the browser would leave the page for the file
    panel.classList.add("dropping");
  });
  addEventListener("dragleave", (event) => {
    if (!event.relatedTarget) panel.classList.remove("dropping");
  });
  addEventListener("drop", (event) => {
    if (!holdsFiles(event)) return;
    event.preventDefault();
    panel.classList.remove("dropping");
    if (!panel.hidden && event.dataTransfer.files.length) take([...event.dataTransfer.files]);
  });
}

/** The same for a button that opens a hidden file input. One file can be chosen twice running. */
export function takeChoices(button, input, take) {
  button.addEventListener("click", () => {
    if (button.ariaDisabled !== "true") input.click();
  });
  input.addEventListener("change", () => {
    const files = [...input.files];
    input.value = "";
    if (files.length) take(files);
  });
}

/** @returns {Promise<string>} */
export function readAsDataUrl(blob) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(new Error("the file cannot be read. Choose it again"));
    reader.readAsDataURL(blob);
  });
}

export function save(blob, name) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(blob);
  link.download = name;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
