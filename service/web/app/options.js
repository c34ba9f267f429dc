// The form's options. Each named field is the option of that name, and a blank one has its default.

import { Problem } from "app/api.js";
import { html } from "view/dom.js";

const INVALID = "An option is not valid";

const byId = (id) => document.getElementById(id);

export class Options {
  #choices;

  constructor(targets, onproblem) {
    byId("form").elements.target.append(...targets.map((name) => html("option", name)));
    this.#choices = ["target", "profile"].map((name) => new FileChoice(name, onproblem));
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
    return Object.assign(options, ...this.#choices.map((choice) => choice.read()));
  }
}

/** Lets a JSON file be one more entry of an option's list, so that the list shows what is used. */
class FileChoice {
  #list;
  #button;
  #entry = null;
  #content = null;

  constructor(name, onproblem) {
    this.#list = byId("form").elements[name];
    this.#button = byId(`remove-${name}`);
    byId(`${name}-file`).addEventListener("change", ({ target }) => {
      const [file] = target.files;
      target.value = "";
      if (file) this.#add(file).catch(onproblem);
    });
    this.#button.addEventListener("click", () => {
      this.#entry.remove();
      this.#button.hidden = true;
      this.#list.focus();
    });
  }

  read() {
    const isChosen = this.#list.selectedOptions[0] === this.#entry;
    return isChosen ? { [this.#list.name]: this.#content } : {};
  }

  async #add(file) {
    this.#content = await readObject(file, `a ${this.#list.name} file`);
    this.#entry?.remove();
    this.#list.append((this.#entry = html("option", `File: ${file.name}`)));
    this.#entry.selected = true;
    this.#button.textContent = `Remove ${file.name}`;
    this.#button.hidden = false;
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
