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
  #indexes;
  #forms;
  #choice;
  #shown;
  #body = html("div.pane-body");
  #status = html("span.note", { role: "status" });
  #remark = html("p.remark", { "aria-live": "polite" });
  #drawings = new Map();
  #drawing = null;
  #viewport = null;
  #query = "";
  #matches = [];
  #current = 0;
  #turn = 0;

  /** Each index has the forms, as {name, boxes}, of one whole model. */
  constructor(label, indexes, onclick) {
    const forms = (this.#forms = indexes.flatMap((index) => index.forms));
    this.#label = label;
    this.#indexes = indexes;
    this.#choice = choice(
      "Form",
      forms.map((form) => form.name),
      (position) => this.#onChoice(forms[position]),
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
    const view = html("div.pane-view", this.#body, this.#remark);
    this.element = html("section.pane", { "aria-label": label }, header, view);
    this.#choose(forms[0]);
    this.#count();
  }

  /** Selects what `query(index)` finds, and shows the first of it. */
  async find(query, { focus = false } = {}) {
    const matches = query(this.#index());
    const isShown = await this.#go(matches[0], matches);
    this.#count();
    if (isShown && focus) this.#drawing.focus(matches[0].box);
  }

  search(query) {
    this.#query = query;
    this.#matches = this.#index().byText(query);
    this.#current = 0;
    this.step(0);
  }

  /** Moves through the search results. */
  step(distance) {
    const { length } = this.#matches;
    this.#current = length && (this.#current + distance + length) % length;
    this.#count();
    this.#go(this.#matches[this.#current]);
  }

  #form() {
    return this.#forms[this.#choice.selectedIndex];
  }

  #index() {
    return this.#indexes.find((index) => index.forms.includes(this.#form()));
  }

  /** The search goes on in the chosen form, and does not leave it until the next step. */
  #onChoice(form) {
    this.#choose(form);
    this.#matches = this.#index().byText(this.#query);
    const position = this.#matches.findIndex((match) => match.form === form);
    this.#current = Math.max(position, 0);
    this.#count();
    this.#go(this.#matches[position]);
  }

  #choose(form) {
    this.#choice.selectedIndex = this.#forms.indexOf(form);
    this.#shown = this.#show(form.boxes);
  }

  #count() {
    const { length } = this.#matches;
    const none = this.#query.trim() ? "no match" : plural(this.#form().boxes.length, "node");
    fill(this.#status, length ? `match ${count(this.#current + 1)} of ${count(length)}` : none);
  }

  async #show(boxes) {
    this.#drawing = this.#viewport = null;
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
  }

  /** Shows a match, if any, in its form. Tells whether a box is then in view. */
  async #go(match, selected = match ? [match] : []) {
    const turn = ++this.#turn;
    fill(this.#remark, match?.note);
    if (match?.form && match.form !== this.#form()) this.#choose(match.form);
    await this.#shown;
    if (turn !== this.#turn || !this.#drawing) return false;
    const boxes = (matches) => matches.filter((x) => x.form === this.#form()).map((x) => x.box);
    this.#drawing.mark("match", boxes(this.#matches));
    this.#drawing.select(boxes(selected));
    if (match?.box) this.#viewport.reveal(match.box);
    return Boolean(match?.box);
  }
}
