// The form: collects files, dimensions, options and rules into the body of POST /optimize.

import { Problem } from "app/api.js";
import { Dimensions } from "app/dimensions.js";
import { Editor } from "app/editor.js";
import { chosenEntries, droppedEntries, Files, isVisible } from "app/files.js";
import { explained, TYPED_RULES } from "app/messages.js";
import { Options } from "app/options.js";
import { fill, html } from "view/dom.js";
import { plural, size, sum } from "view/format.js";
import { names } from "view/widgets.js";

const MOST_CHIPS = 12;
const MOST_MISSING = 3;
const OWN_DROPS = ".fields [type=file]";

const byId = (id) => document.getElementById(id);

export class Form {
  #uploadLimit;
  #onproblem;
  #onchange;
  #options;
  #editor = new Editor();
  #files = new Files();
  /** Files are read as they are added, one batch after another. */
  #adding = Promise.resolve();
  #shownModel = null;
  #dimensions = null;

  constructor({ targets, allowsRules, uploadLimit }, onproblem, onchange) {
    this.#uploadLimit = uploadLimit;
    this.#onproblem = onproblem;
    this.#onchange = onchange;
    this.#options = new Options(targets, onproblem);
    byId("rules-card").hidden = !allowsRules;
    for (const input of [byId("files"), byId("folder")]) {
      input.addEventListener("change", () => {
        this.#add(chosenEntries(input));
        input.value = ""; // so that the same file can be chosen again once it has been edited
      });
    }
    byId("choose-folder").addEventListener("click", () => byId("folder").click());
    byId("form").elements.quantize.addEventListener("change", () => this.#showQuantization());
    addEventListener("pageshow", () => this.#showQuantization()); // a browser restores the choice
    this.#acceptDrops();
  }

  /** Throws a Problem for what is wrong before anything is sent. */
  async body() {
    await this.#adding;
    const parts = this.#parts();
    const total = sum(parts, ([, file]) => file.size);
    if (total > this.#uploadLimit) {
      const detail = `The files have ${size(total)}; this service takes ${size(this.#uploadLimit)}.`;
      throw new Problem("The upload is too large", detail);
    }
    await Promise.all(parts.map(([, file]) => checkReadable(file)));
    const body = new FormData();
    const shapes = this.#dimensions?.shapes();
    body.append("options", JSON.stringify({ ...this.#options.read(), shapes }));
    const typed = this.#editor.value;
    if (typed.trim()) body.append("rules", new Blob([typed]), TYPED_RULES);
    for (const part of parts) body.append(...part);
    return body;
  }

  /** The text for a problem with what this form holds. The focus goes to what is at fault. */
  explain(problem) {
    const samples = this.#files.of("sample_inputs").map((entry) => entry.path);
    const { text, field, line } = explained(problem, samples);
    if (line) this.#editor.show(line);
    field?.closest("details")?.setAttribute("open", "");
    field?.focus({ preventScroll: true });
    return text;
  }

  /** Each as its field, its file and its name. */
  #parts() {
    const files = this.#files;
    // The service can tell what kind of file was mistaken for a model.
    const model = files.model ?? (files.of("data").length === 1 && files.of("data")[0]);
    if (!model) throw new Problem("There is no model", "Choose an ONNX file first.");
    const missing = this.#missing();
    if (missing.length) {
      const others = missing.length > 1 ? ` and ${plural(missing.length - 1, "other file")}` : "";
      const detail = `Add ${missing[0]}${others}, or the folder that holds ${model.file.name}.`;
      throw new Problem("The model’s weights are missing", detail);
    }
    const parts = (field) => files.of(field).map(({ file }) => [field, file, file.name]);
    const weights = [...files.weights()].map(([location, { file }]) => ["data", file, location]);
    const last = ["model", model.file, model.file.name];
    return [...parts("rules"), ...parts("sample_inputs"), ...weights, last];
  }

  #missing() {
    return [...this.#files.weights()].filter(([, entry]) => !entry).map(([location]) => location);
  }

  #acceptDrops() {
    const highlight = (on) => document.body.classList.toggle("dragging", on);
    const whenFiles = (act) => (event) => {
      if (!event.dataTransfer.types.includes("Files") || event.target.matches?.(OWN_DROPS)) return;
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
      whenFiles((event) => this.#add(droppedEntries(event.dataTransfer))),
    );
  }

  #add(entries) {
    this.#onchange();
    this.#adding = this.#adding
      .then(async () => this.#files.add((await entries).filter(isVisible)))
      .catch(this.#onproblem)
      .then(() => this.#showFiles());
  }

  #remove(entry) {
    this.#files.remove(entry);
    this.#onchange();
    this.#showFiles();
    byId("files").focus();
  }

  #showFiles() {
    const files = this.#files;
    const weights = new Set(files.weights().values());
    const unused = files.model?.content ? "not used by the model" : "not an ONNX model";
    const roles = [
      ...(files.model ? [[files.model, "model"]] : []),
      ...files.of("rules").map((entry) => [entry, "rules"]),
      ...files.of("sample_inputs").map((entry) => [entry, "sample"]),
      ...files.of("data").flatMap((entry) => (weights.has(entry) ? [[entry, "weights"]] : [])),
      ...files.of("data").flatMap((entry) => (weights.has(entry) ? [] : [[entry, unused]])),
    ];
    const chip = ([entry, role]) => {
      const attributes = { type: "button", "aria-label": `Remove ${entry.path}` };
      const remove = html("button.link", { ...attributes, onclick: () => this.#remove(entry) }, "×");
      const note = html("span.note", `${role}, ${size(entry.file.size)}`);
      return html("span.chip", html("strong", entry.path), note, remove);
    };
    fill(byId("chosen"), roles.length > 0 && names(roles, MOST_CHIPS, chip));
    const missing = this.#missing();
    byId("missing").hidden = !missing.length;
    fill(byId("missing"), "Add the weights too, or their folder: ", names(missing, MOST_MISSING));
    if (files.model !== this.#shownModel) this.#showInputs((this.#shownModel = files.model));
    this.#showQuantization();
  }

  #showInputs(model) {
    this.#dimensions = model?.content && new Dimensions(model.content.inputs);
    const text = "This does not look like an ONNX model.";
    const warning = model && html("p.notice", { "data-tone": "warning" }, text);
    fill(byId("inputs"), this.#dimensions?.elements ?? warning);
  }

  #showQuantization() {
    const { quantize, max_quantization_loss: limit } = byId("form").elements;
    const samples = this.#files.of("sample_inputs");
    byId("loss-limit").hidden = byId("calibration").hidden = limit.disabled = !quantize.value;
    fill(byId("calibration"), calibrationNote(quantize.value, samples.length));
  }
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
