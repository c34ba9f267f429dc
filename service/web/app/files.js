// The files that were chosen, and what each is for.

import { Problem } from "app/api.js";
import { readModel } from "app/onnx.js";

const FIELDS = { rules: /\.egg$/i, sample_inputs: /\.npz$/i };

/** An entry is {file, path}, where the path starts at the folder that was chosen, if one was. */
export class Files {
  /** With `content`, which is what `readModel` gave, or null for a file that is no model. */
  model = null;
  #others = new Map();

  /** Throws a Problem, once it has taken the other files, if there are several models. */
  async add(entries) {
    const models = await this.#modelsAmong(entries);
    if (models.length === 1) this.#replaceModel(models[0]);
    for (const entry of entries.filter((x) => !models.some((model) => model.file === x.file))) {
      this.#others.set(entry.path, { ...entry, isRenewed: this.#others.has(entry.path) });
    }
    if (models.length > 1) {
      const names = models.map((model) => model.path).join(", ");
      throw new Problem("There are several models", `Add just one of ${names}.`);
    }
  }

  remove(entry) {
    if (entry === this.model) this.model = null;
    else this.#others.delete(entry.path);
  }

  /** Those for a field of the request: "rules", "sample_inputs" or "data". */
  of(field) {
    return [...this.#others.values()].filter((entry) => fieldOf(entry) === field);
  }

  /** The entry, if any, for each file that the model names for its weights. */
  weights() {
    const locations = [...new Set(this.model?.content?.locations.map(normalized))];
    const folder = this.model?.path.replace(/[^/]*$/, "");
    const wanted = Map.groupBy(locations, baseName);
    const given = Map.groupBy(this.of("data"), (entry) => baseName(entry.path));
    const find = (location) => {
      const alike = given.get(baseName(location)) ?? [];
      const isOnly = alike.length === 1 && wanted.get(baseName(location)).length === 1;
      return (
        alike.find((entry) => entry.path === folder + location) ??
        alike.find((entry) => `/${entry.path}`.endsWith(`/${location}`)) ??
        // A browser tells a file's folder only if that folder was chosen.
        (isOnly ? alike[0] : undefined)
      );
    };
    return new Map(locations.map((location) => [location, find(location)]));
  }

  /** A name that ends in .onnx says so. Among others, such as .pb, the content decides. */
  async #modelsAmong(entries) {
    const named = entries.filter((entry) => /\.onnx$/i.test(entry.path));
    const weights = new Set(this.model?.content?.locations.map(baseName));
    const unnamed = entries.filter((x) => fieldOf(x) === "data" && !weights.has(baseName(x.path)));
    const models = [];
    for (const entry of named.length ? named : unnamed) {
      const content = await readModel(entry.file).catch(() => null);
      if (content || named.length) models.push({ ...entry, content });
    }
    return models;
  }

  /** The old model's weights go with it, since the new one's may have the same names. */
  #replaceModel(model) {
    for (const entry of this.weights().values()) {
      if (entry && !entry.isRenewed) this.remove(entry);
    }
    for (const entry of this.#others.values()) entry.isRenewed = false;
    this.model = model;
  }
}

export function chosenEntries(input) {
  return [...input.files].map((file) => ({ file, path: file.webkitRelativePath || file.name }));
}

/** With the files in any folders. It must be called while the drop's event is being handled. */
export async function droppedEntries({ items }) {
  const dropped = [...items].filter((item) => item.kind === "file");
  const lists = dropped.map((item) => {
    const [entry, file] = [item.webkitGetAsEntry(), item.getAsFile()];
    return entry?.isDirectory ? entriesUnder(entry) : { file, path: file.name };
  });
  return (await Promise.all(lists)).flat();
}

async function entriesUnder(entry) {
  if (entry.isFile) {
    return [{ file: await new Promise(entry.file.bind(entry)), path: entry.fullPath.slice(1) }];
  }
  const reader = entry.createReader();
  const found = [];
  for (let some; (some = await new Promise(reader.readEntries.bind(reader))).length; ) {
    for (const inner of some) found.push(await entriesUnder(inner));
  }
  return found.flat();
}

/** Hidden files, such as the "._model.onnx" that macOS leaves in a folder, are not the user's. */
export function isVisible({ path }) {
  return !path.includes("/.");
}

function fieldOf({ path }) {
  return Object.keys(FIELDS).find((field) => FIELDS[field].test(path)) ?? "data";
}

function normalized(location) {
  return location
    .split(/[/\\]/)
    .filter((part) => part && part !== ".")
    .join("/");
}

function baseName(path) {
  return normalized(path).split("/").at(-1);
}
