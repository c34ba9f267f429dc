// The form's options. Each named field is the option of that name, and a blank one has its default.

import { Problem } from "app/api.js";
import { html } from "view/dom.js";

const INVALID = "An option is not valid";

const byId = (id) => document.getElementById(id);

export class Options {
  #targets = byId("form").elements.target;
  /** A target file is one more entry of the list of targets, as {option, content}. */
  #targetFile = null;

  constructor(targets, onproblem) {
    this.#targets.append(...targets.map((name) => html("option", name)));
    byId("target-file").addEventListener("change", ({ target }) => {
      const [file] = target.files;
      target.value = "";
      if (file) this.#addTarget(file).catch(onproblem);
    });
    byId("remove-target").addEventListener("click", () => {
      this.#removeTarget();
      this.#targets.focus();
    });
  }

  /** Throws a Problem for what is wrong before anything is sent. */
  read() {
    const options = {};
    for (const field of optionFields().filter((field) => !field.hasAttribute("disabled"))) {
      const { name, type, value, validity } = field;
      if (type === "checkbox") options[name] = field.checked;
      else if (validity.badInput) throw new Problem(INVALID, `invalid option ${name}: not a number`);
      else if (value) options[name] = type === "number" ? Number(value) : value;
    }
    options.disable = options.disable?.split(/[\s,]+/).filter(Boolean);
    if (this.#targetFile?.option.selected) options.target = this.#targetFile.content;
    return options;
  }

  async #addTarget(file) {
    const content = await readObject(file, "a target file");
    this.#removeTarget();
    const option = html("option", `File: ${file.name}`);
    this.#targets.append(option);
    option.selected = true;
    this.#targetFile = { option, content };
    byId("remove-target").textContent = `Remove ${file.name}`;
    byId("remove-target").hidden = false;
  }

  #removeTarget() {
    this.#targetFile?.option.remove();
    this.#targetFile = null;
    byId("remove-target").hidden = true;
  }
}

export function optionFields() {
  return [...byId("form").querySelectorAll("[name]")];
}

export function labelOf(field) {
  const texts = [...field.labels[0].childNodes].filter((node) => node instanceof Text);
  return texts.map((node) => node.data.trim()).join("");
}

async function readObject(file, kind) {
  try {
    const content = JSON.parse(await file.text());
    if (content?.constructor !== Object) throw new Error("it holds no JSON object");
    return content;
  } catch (error) {
    throw new Problem(INVALID, `${file.name} is not ${kind}: ${error.message}`);
  }
}
