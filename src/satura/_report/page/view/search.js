// Finds boxes by text or by ONNX node, in a graph with all its segments and bodies.
// A node that has no box is found at the nearest one that uses its result, with a note on why.

const FATES = {
  constants: "reads only constants, so it was computed ahead",
  shapes: "depends only on shapes, so it became part of the sizes and constants",
  data: "has no work of its own here",
};
const FOREIGN = "runs in ONNX Runtime";

/** A match is {form, box, note}. One for a node that nothing uses has only its note. */
export class Index {
  #matches;
  #byName = new Map();
  #absent;
  #foreign;

  /** `absent` is that of details.json, and `foreign` has the nodes that ONNX Runtime runs. */
  constructor(forms, absent, foreign = []) {
    this.forms = forms;
    this.#matches = forms.flatMap((form) => form.boxes.map((box) => ({ form, box })));
    for (const match of this.#matches) {
      for (const name of match.box.origins) {
        if (!this.#byName.has(name)) this.#byName.set(name, []);
        this.#byName.get(name).push(match);
      }
    }
    const missing = absent.filter((node) => !this.#byName.has(node.name));
    this.#absent = new Map(missing.map((node) => [node.name, node]));
    this.#foreign = new Set(foreign);
  }

  /** In the graph's order, except that a node which the query names comes first. */
  byText(query) {
    const wanted = query.trim().toLowerCase();
    if (!wanted) return [];
    const fits = (text) => text.toLowerCase().includes(wanted);
    const names = [...this.#byName.keys(), ...this.#absent.keys()].filter(fits);
    const ending = names.filter((name) => name.toLowerCase().endsWith(wanted));
    const named = ending.filter((name) => ending.length === 1 || name.length === wanted.length);
    return distinct([
      ...this.byNames(named),
      ...this.#matches.filter(({ box }) => textsOf(box).some(fits)),
      ...this.byNames(names.filter((name) => this.#absent.has(name))),
    ]);
  }

  /** Where several kernels share a node, the one that does its main work comes first. */
  byNames(names) {
    const rank = (name, { box }) => (box.family === "movement" ? 1e9 : box.origins.indexOf(name));
    const drawn = names.flatMap(
      (name) => this.#byName.get(name)?.toSorted((a, b) => rank(name, a) - rank(name, b)) ?? [],
    );
    const absent = names.filter((name) => this.#absent.has(name));
    return distinct([...drawn, ...absent.map((name) => this.#account(this.#absent.get(name)))]);
  }

  byTest(test) {
    return this.#matches.filter(({ box }) => test(box));
  }

  #account(node) {
    const reader = node.source && this.#nearestReader(node);
    const place = reader ? " The marked node uses its result." : "";
    return { ...reader, note: `${node.name} (${node.op}) ${this.#fate(node)}.${place}` };
  }

  #fate({ name, source, within }) {
    if (!source) return "was left out, since no output depends on it";
    if (this.#foreign.has(name)) return FOREIGN;
    const holders = new Set([within]);
    for (const holder of holders) {
      if (this.#foreign.has(holder)) return `is inside ${holder}, which ${FOREIGN}`;
      holders.add(this.#absent.get(holder)?.within);
    }
    return within && source === "data" ? `is inside ${within}, and has no box` : FATES[source];
  }

  #nearestReader(node) {
    const reached = new Set(node.readers); // a Set's loop also visits what is added meanwhile
    for (const name of reached) {
      if (this.#byName.has(name)) return this.byNames([name])[0];
      for (const reader of this.#absent.get(name)?.readers ?? []) reached.add(reader);
    }
  }
}

function textsOf({ title, type, call, operators, origins }) {
  return [title, type, call?.kernel ?? "", ...operators, ...origins];
}

/** The first match at each box. */
function distinct(matches) {
  const seen = new Set();
  return matches.filter(({ box, note }) => !seen.has(box ?? note) && seen.add(box ?? note));
}
