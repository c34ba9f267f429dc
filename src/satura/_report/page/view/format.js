// Numbers and names as people read them.

const UNKNOWN = "–";

export function count(value) {
  return value.toLocaleString("en-US");
}

export function plural(value, noun) {
  return `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
}

export function duration(microseconds) {
  return scaled(microseconds, ["µs", "ms", "s"]);
}

export function size(bytes) {
  return scaled(bytes, ["B", "kB", "MB", "GB", "TB"]);
}

export function operations(flops) {
  return scaled(flops, ["FLOP", "kFLOP", "MFLOP", "GFLOP", "TFLOP"]);
}

export function percent(part, whole) {
  return whole ? `${((100 * part) / whole).toFixed(1)}%` : UNKNOWN;
}

export function shape(dimensions) {
  return dimensions ? `[${dimensions.map((extent) => extent ?? "?").join(", ")}]` : "any rank";
}

export function sentence(text) {
  return text[0].toUpperCase() + text.slice(1);
}

/** Keeps the end, since exporters' names share their beginnings. */
export function shortened(text, length) {
  const characters = [...text];
  return characters.length > length ? `…${characters.slice(1 - length).join("")}` : text;
}

function scaled(value, units) {
  if (value === null) return UNKNOWN;
  let unit = 0;
  for (; value >= 999.5 && unit < units.length - 1; unit++) value /= 1000;
  return `${count(Number(value.toPrecision(3)))} ${units[unit]}`;
}

export function sum(items, value) {
  return items.reduce((total, item) => total + value(item), 0);
}

export function largest(items, value) {
  return items.reduce((most, item) => Math.max(most, value(item)), 0);
}
