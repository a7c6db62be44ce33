// Numbers and messages as people read them.

/** 75 is "1:15", and 3675 is "1:01:15". */
export function clock(time) {
  const whole = Math.floor(time);
  const [hours, minutes] = [Math.floor(whole / 3600), Math.floor(whole / 60) % 60];
  const padded = (number) => String(number).padStart(2, "0");
  return `${hours ? `${hours}:${padded(minutes)}` : minutes}:${padded(whole % 60)}`;
}

/** The time of day, or the date if it was not today. */
export function moment(time) {
  const date = new Date(time);
  return date.toDateString() === new Date().toDateString()
    ? date.toLocaleTimeString([], { timeStyle: "short" })
    : date.toLocaleDateString([], { day: "numeric", month: "short" });
}

const LANGUAGES = new Intl.DisplayNames("en", { type: "language" });

export function languageName(code) {
  try {
    return LANGUAGES.of(code);
  } catch {
    return code; // a model may have codes of its own
  }
}

export const count = (number, noun) =>
  `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

export const percent = (share) => `${Math.round(100 * share)}%`;

export const bytes = (size) =>
  size < 2 ** 30 ? `${(size / 2 ** 20).toFixed(1)} MiB` : `${(size / 2 ** 30).toFixed(1)} GiB`;

export const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** The API's messages are clauses, with no capital and no full stop. */
export const sentence = (text) => capitalised(text) + (/[.?!]$/.test(text) ? "" : ".");
