// Puts the service's messages, which are written for the API, in the words of the form.

import { labelOf, optionFields } from "app/options.js";

export const TYPED_RULES = "typed.egg";

const NO_KEY = "The key is not accepted. Reload the page, and give the key as the password.";
const TYPED_PLACE = /\brules\/typed\.egg:(\d+):(\d+)/;
const OPTION = /(?<=^invalid option |; )([a-z_]+)(?:\.\S+)?(?=: )/g;
/** Messages quote the user's names as Python does, and those stay as they are. */
const QUOTED = /((?<!\w)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")(?!\w))/;

/** The `text` to show, and the `field` or the `line` of the typed rules that is at fault. */
export function explained({ message, status }, sampleNames) {
  if (status === 401) return { text: NO_KEY };
  const options = message.startsWith("invalid option ") ? message.match(OPTION) : null;
  const name = options?.[0].split(".")[0] ?? (/^there is no rule, topic/.test(message) && "disable");
  const labelled = options ? message.replace(OPTION, (all, x) => quotedLabel(x) ?? all) : message;
  const text = reworded(labelled.replace(/^invalid option /, ""))
    .replace(/^file (\d+) of sample_inputs/, (all, number) => sampleNames[number - 1] ?? all)
    .replace(new RegExp(TYPED_PLACE, "g"), "Your rules, line $1, column $2")
    .replace(/(?<=^|, at )rules\/(?=[^/]*\.egg:)/g, "");
  const field = optionFields().find((field) => field.name === name);
  return { text, field, line: Number(message.match(TYPED_PLACE)?.[1]) };
}

/** With the label of its field in the place of each name such as max_enodes. */
export function reworded(message) {
  const replaced = (text) =>
    text.replace(/\b[a-z]+(_[a-z]+)+\b(?!\.\w)/g, (name) => quotedLabel(name) ?? name);
  return message
    .split(QUOTED)
    .map((part, index) => (index % 2 ? part : replaced(part)))
    .join("");
}

function quotedLabel(name) {
  const field = optionFields().find((field) => field.name === name);
  return field && `“${labelOf(field)}”`;
}
