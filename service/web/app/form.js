// The form: collects files, dimensions, options and rules into the body of POST /optimize.

import { Problem } from "app/api.js";
import { Dimensions } from "app/dimensions.js";
import { readInputs } from "app/onnx.js";
import { fill, html } from "view/dom.js";
import { plural, size, sum } from "view/format.js";

const INVALID_OPTION = "An option is not valid";
const MOST_CHIPS = 12;
const ROLES = { rules: "rules", sample_inputs: "sample", data: "weights" };

const byId = (id) => document.getElementById(id);

export class Form {
  #uploadLimit;
  #onproblem;
  #onchange;
  #model = null;
  #dimensions = null;
  /** Rule files, sample inputs and external weights, by name. */
  #others = new Map();

  constructor({ targets, allowsRules, uploadLimit }, onproblem, onchange) {
    this.#uploadLimit = uploadLimit;
    this.#onproblem = onproblem;
    this.#onchange = onchange;
    byId("form").elements.target.append(...targets.map((name) => html("option", name)));
    byId("rules-card").hidden = !allowsRules;
    byId("files").addEventListener("change", ({ target }) => {
      this.#add([...target.files]);
      target.value = ""; // so that the same file can be chosen again once it has been edited
    });
    byId("form").elements.quantize.addEventListener("change", () => this.#showQuantization());
    addEventListener("pageshow", () => this.#showQuantization()); // a browser restores the choice
    this.#acceptDrops();
  }

  get modelName() {
    return this.#model.name;
  }

  /** Throws a Problem for what is wrong before anything is sent. */
  async body() {
    if (!this.#model) throw new Problem("There is no model", "Choose an ONNX file first.");
    const total = sum(this.#files(), (file) => file.size);
    if (total > this.#uploadLimit) {
      const detail = `The files have ${size(total)}; this service takes ${size(this.#uploadLimit)}.`;
      throw new Problem("The upload is too large", detail);
    }
    await Promise.all(this.#files().map(checkReadable));
    const body = new FormData();
    const shapes = (await this.#dimensions)?.shapes();
    body.append("options", JSON.stringify({ ...(await readOptions()), shapes }));
    const typed = byId("rules").value;
    if (typed.trim()) body.append("rules", new Blob([typed]), "typed.egg");
    for (const file of this.#others.values()) body.append(fieldOf(file), file);
    body.append("model", this.#model);
    return body;
  }

  #files() {
    return [this.#model, ...this.#others.values()].filter(Boolean);
  }

  #acceptDrops() {
    const highlight = (on) => document.body.classList.toggle("dragging", on);
    const whenFiles = (act) => (event) => {
      if (!event.dataTransfer.types.includes("Files") || event.target === byId("target-file"))
        return;
      event.preventDefault();
      if (!byId("fields").disabled) act(event);
    };
    addEventListener(
      "dragover",
      whenFiles(() => highlight(true)),
    );
    addEventListener("dragleave", () => highlight(false));
    addEventListener("drop", () => highlight(false));
    addEventListener(
      "drop",
      whenFiles((event) => this.#add([...event.dataTransfer.files])),
    );
  }

  #add(files) {
    const named = files.filter((file) => /\.onnx$/i.test(file.name));
    if (named.length > 1) {
      return this.#onproblem(new Problem("There are several models", "Add one at a time."));
    }
    const unnamed = files.filter(isData);
    const model = named[0] ?? (!this.#model && unnamed.length === 1 ? unnamed[0] : null);
    if (model) {
      // The weights of the model that this one replaces go with it.
      const stale = this.#model ? [...this.#others.values()].filter(isData) : [];
      for (const file of stale) this.#others.delete(file.name);
      this.#setModel(model);
    }
    for (const file of files) if (file !== model) this.#others.set(file.name, file);
    this.#showFiles();
  }

  #remove(file) {
    if (file === this.#model) this.#setModel(null);
    else this.#others.delete(file.name);
    this.#showFiles();
  }

  #setModel(model) {
    this.#model = model;
    fill(byId("inputs"));
    const show = (content) => this.#model === model && fill(byId("inputs"), content);
    this.#dimensions =
      model &&
      readInputs(model).then(
        (inputs) => {
          const dimensions = new Dimensions(inputs);
          show(dimensions.elements);
          return dimensions;
        },
        () => {
          show(
            html("p.notice", { "data-tone": "warning" }, "This does not look like an ONNX model."),
          );
          return null;
        },
      );
  }

  #showFiles() {
    const chip = (file) => {
      const attributes = { type: "button", "aria-label": `Remove ${file.name}` };
      const remove = html("button.link", { ...attributes, onclick: () => this.#remove(file) }, "×");
      const role = file === this.#model ? "model" : ROLES[fieldOf(file)];
      const note = html("span.note", `${role}, ${size(file.size)}`);
      return html("span.chip", html("strong", file.name), note, remove);
    };
    const files = this.#files();
    const more =
      files.length > MOST_CHIPS && html("span.chip", `and ${files.length - MOST_CHIPS} more`);
    fill(byId("chosen"), files.slice(0, MOST_CHIPS).map(chip), more);
    this.#showQuantization();
    this.#onchange();
  }

  #showQuantization() {
    const { quantize, max_quantization_loss: limit } = byId("form").elements;
    const samples = [...this.#others.values()].filter((x) => fieldOf(x) === "sample_inputs");
    byId("loss-limit").hidden = byId("calibration").hidden = limit.disabled = !quantize.value;
    fill(byId("calibration"), calibrationNote(quantize.value, samples.length));
  }
}

/** The field of the request that takes a file other than the model. */
function fieldOf({ name }) {
  return /\.egg$/i.test(name) ? "rules" : /\.npz$/i.test(name) ? "sample_inputs" : "data";
}

function isData(file) {
  return fieldOf(file) === "data";
}

function calibrationNote(mode, samples) {
  const kind = mode === "int8" ? "Static int8" : "int4";
  if (samples) return `${kind}, calibrated on ${plural(samples, "sample")}.`;
  const gain = mode === "int8" ? "for static int8, which is otherwise dynamic" : "to lose less";
  return `Add real inputs as .npz files, one sample each, ${gain}.`;
}

/** A browser refuses to read a file that has changed since it was chosen. */
async function checkReadable(file) {
  try {
    await file.slice(0, 1).arrayBuffer();
  } catch {
    throw new Problem("A file cannot be read", `${file.name} has changed or moved: add it again.`);
  }
}

/** Each named field of the form is the option of that name. A blank one keeps its default. */
async function readOptions() {
  const options = {};
  for (const field of byId("form").querySelectorAll("[name]:not([disabled])")) {
    const { name, type, value } = field;
    if (type === "checkbox") options[name] = field.checked;
    else if (field.validity.badInput) throw new Problem(INVALID_OPTION, `${name} must be a number`);
    else if (value) options[name] = type === "number" ? Number(value) : value;
  }
  options.disable = options.disable?.split(/[\s,]+/).filter(Boolean);
  const [targetFile] = byId("target-file").files;
  if (targetFile) options.target = await readTarget(targetFile);
  return options;
}

async function readTarget(file) {
  try {
    return JSON.parse(await file.text());
  } catch (error) {
    throw new Problem(INVALID_OPTION, `${file.name} is not a target file: ${error.message}`);
  }
}
