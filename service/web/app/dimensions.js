// The fields for a model's dynamic dimensions. Inputs that name the same dimension share a field.

import { Problem } from "app/api.js";
import { html } from "view/dom.js";
import { shape } from "view/format.js";
import { table } from "view/widgets.js";

const INVALID = "A dimension is not valid";
const NOTE =
  "Leave these blank to get one program for every shape. " +
  "Fill them in for a result that takes those sizes alone, and may be a little faster.";

export class Dimensions {
  #fields = new Map();
  /** For each input with something to fill in, its name and a number or a field for each axis. */
  #open;

  /** `inputs` come from `readModel`. */
  constructor(inputs) {
    this.#open = inputs
      .filter((input) => input.isTensor)
      .map(({ name, shape }) => ({ name, axes: this.#axes(name, shape) }))
      .filter(({ axes }) => axes.some(isField));
    const rows = inputs.map((input) => [
      html("code", input.name),
      input.isTensor ? shape(input.shape) : "not a tensor",
    ]);
    const labels = [...this.#fields.values()].map(({ label, input }) =>
      html("label", label, input),
    );
    this.elements = [
      table(["Input", "Shape"], rows),
      labels.length > 0 && [html("div.fields", labels), html("p.note", NOTE)],
    ];
  }

  /** The option `shapes`, which fixes each input wholly or not at all. */
  shapes() {
    const complete = this.#open.filter(({ axes }) => !axes.some(isBlank));
    const used = new Set(complete.flatMap(({ axes }) => axes));
    for (const { name, axes } of this.#open) {
      if (axes.some((axis) => isField(axis) && !isBlank(axis) && !used.has(axis))) {
        const missing = axes.filter(isBlank).map((field) => field.label);
        const detail = `Fill in ${missing.join(" and ")} too, or leave all of ${name} blank.`;
        throw new Problem(INVALID, detail);
      }
    }
    const entries = complete.map(({ name, axes }) => [name, axes.flatMap(extentsOf)]);
    return entries.length ? Object.fromEntries(entries) : null;
  }

  #axes(name, dimensions) {
    if (!dimensions) return [this.#field(`shape of ${name}`, true)];
    return dimensions.map((dimension, axis) =>
      typeof dimension === "number" ? dimension : this.#field(dimension ?? `${name}, axis ${axis}`),
    );
  }

  #field(label, isList = false) {
    if (!this.#fields.has(label)) {
      const placeholder = isList ? "such as 1, 3, 224, 224" : "dynamic";
      const input = html("input", { placeholder, inputmode: !isList && "numeric" });
      this.#fields.set(label, { label, input, isList });
    }
    return this.#fields.get(label);
  }
}

function isField(axis) {
  return typeof axis !== "number";
}

function isBlank(axis) {
  return isField(axis) && !axis.input.value.trim();
}

function extentsOf(axis) {
  if (!isField(axis)) return [axis];
  const text = axis.input.value.trim();
  const parts = axis.isList ? text.split(/[\s,x]+/) : [text];
  if (parts.every((part) => /^\d+$/.test(part))) return parts.map(Number);
  const wanted = axis.isList ? "a list of whole numbers" : "a whole number";
  throw new Problem(INVALID, `${axis.label} must be ${wanted}, not “${text}”.`);
}
