// One side of the Graphs tab: a graph, with its zoom buttons and its search results.

import { fill, html } from "view/dom.js";
import { Drawing } from "view/drawing.js";
import { count, plural } from "view/format.js";
import { Viewport } from "view/viewport.js";
import { choice, empty } from "view/widgets.js";

const ZOOM_STEP = 1.4;

export class Pane {
  #onclick;
  #label;
  #forms;
  #choice;
  #shown;
  #body = html("div.pane-body");
  #status = html("span.note", { role: "status" });
  #drawings = new Map();
  #drawing = null;
  #viewport = null;
  #query = "";
  #matches = [];
  #current = 0;

  /** `forms` are the graphs to choose from, as {name, boxes}. */
  constructor(label, forms, onclick) {
    this.#label = label;
    this.#forms = forms;
    this.#choice = choice(
      "Form",
      forms.map((form) => form.name),
      (index) => this.#choose(index),
    );
    this.#onclick = onclick;
    const button = (text, name, act) =>
      html(
        "button",
        { type: "button", "aria-label": name, onclick: () => this.#viewport && act() },
        text,
      );
    const buttons = html(
      "div.buttons",
      button("−", "Zoom out", () => this.#viewport.zoom(1 / ZOOM_STEP)),
      button("+", "Zoom in", () => this.#viewport.zoom(ZOOM_STEP)),
      button("Fit", "Fit the whole graph", () => this.#viewport.fit()),
    );
    const control = forms.length > 1 ? this.#choice : forms[0].name;
    const header = html("header", html("h2", label), control, this.#status, buttons);
    this.element = html("section.pane", { "aria-label": label }, header, this.#body);
    this.#choose(0);
  }

  /** Selects the boxes that pass a test, in another form if this one has none. */
  async find(test) {
    const has = (form) => form.boxes.some(test);
    if (!has(this.#form()) && this.#forms.some(has)) this.#choose(this.#forms.findIndex(has));
    await this.#shown;
    this.#select(test);
  }

  #form() {
    return this.#forms[this.#choice.selectedIndex];
  }

  #choose(index) {
    this.#choice.selectedIndex = index;
    this.#shown = this.#show(this.#form().boxes);
  }

  async #show(boxes) {
    this.#drawing = this.#viewport = null;
    fill(this.#status);
    fill(this.#body, empty(`Laying out ${plural(boxes.length, "node")}…`));
    if (!this.#drawings.has(boxes)) this.#drawings.set(boxes, Drawing.of(boxes, this.#onclick));
    const drawing = await this.#drawings.get(boxes).catch((error) => error);
    if (this.#form().boxes !== boxes) return;
    if (drawing instanceof Error) {
      fill(this.#body, empty(`The layout failed (${drawing.message}). Downloads has a DOT file.`));
      return;
    }
    this.#drawing = drawing;
    this.#viewport = new Viewport(drawing, `${this.#label} graph`);
    fill(this.#body, this.#viewport.element);
    this.#viewport.open(boxes.reduce((top, box) => (box.y < top.y ? box : top), boxes[0]));
    this.search(this.#query);
  }

  search(query) {
    this.#query = query;
    if (!this.#drawing) return;
    const wanted = query.trim().toLowerCase();
    const texts = (box) => [
      box.title,
      box.type,
      box.call?.kernel ?? "",
      ...box.operators,
      ...box.origins,
    ];
    const fits = (box) => texts(box).some((text) => text.toLowerCase().includes(wanted));
    this.#matches = wanted ? this.#drawing.boxes.filter(fits).sort((a, b) => a.y - b.y) : [];
    this.#drawing.mark("match", this.#matches);
    this.#current = 0;
    this.step(0);
  }

  /** Moves through the search results. */
  step(distance) {
    if (!this.#drawing) return;
    const { length } = this.#matches;
    if (!length) {
      const all = plural(this.#drawing.boxes.length, "node");
      fill(this.#status, this.#query.trim() ? "no match" : all);
      this.#drawing.select([]);
      return;
    }
    this.#current = (this.#current + distance + length) % length;
    fill(this.#status, `match ${count(this.#current + 1)} of ${count(length)}`);
    this.#select((box) => box === this.#matches[this.#current]);
  }

  #select(test) {
    const boxes = this.#drawing?.boxes.filter(test) ?? [];
    this.#drawing?.select(boxes);
    if (boxes.length) this.#viewport.reveal(boxes[0]);
  }
}
