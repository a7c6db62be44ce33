// Has the browser ask first, if leaving the page would lose something.

const reasons = new Set();

function ask(event) {
  event.preventDefault();
}

/** @param {object} reason  An open microphone, or work that is not stored. */
export function unsafeToLeave(reason, isUnsafe) {
  reasons[isUnsafe ? "add" : "delete"](reason);
  if (reasons.size) addEventListener("beforeunload", ask);
  else removeEventListener("beforeunload", ask);
}
