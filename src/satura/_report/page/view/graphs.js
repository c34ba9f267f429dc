// The graphs before and after, side by side. Choosing a node in one finds it in the other.

import { boxesOf } from "view/boxes.js";
import { html } from "view/dom.js";
import { Pane } from "view/pane.js";
import { withBodies } from "view/programs.js";
import { Index } from "view/search.js";

const HINT =
  "Click a node, or press Enter on it, to find it on the other side. " +
  "Drag to pan; Ctrl and the wheel zoom.";

export class GraphsTab {
  #before;
  #after;
  #inspector;
  #panes;

  constructor(report, details, programs, inspector) {
    const index = (graphs, foreign) =>
      new Index(graphs.flatMap(formsOf), details.absent ?? [], foreign);
    const foreign = report.fallback.map((entry) => entry.node);
    this.#before = [index([{ name: "As imported", graph: details.imported }])];
    this.#after = [
      ...(programs.length ? [index(programs, foreign)] : []),
      index([{ name: "Portable graph", graph: details.portable }]),
    ];
    this.#inspector = inspector;
  }

  build() {
    const before = new Pane("Before", this.#before, (box) => this.#pick(box, before));
    const after = new Pane("After", this.#after, (box) => this.#pick(box, after));
    this.#panes = [before, after];
    this.element = html(
      "div.graphs",
      html("div.toolbar", this.#searchControls(), html("span.note", HINT)),
      html("div.panes", before.element, after.element),
    );
    return this.element;
  }

  /** Selects whatever came from the ONNX node of this name. */
  showOrigin(name) {
    this.element.scrollIntoView();
    for (const pane of this.#panes) {
      pane.find((index) => index.byNames([name]), { focus: pane === this.#panes[0] });
    }
  }

  #searchControls() {
    const step = (distance) => this.#panes.forEach((pane) => pane.step(distance));
    const field = html("input", {
      type: "search",
      placeholder: "Search operators, names and shapes",
      "aria-label": "Search the graphs",
      oninput: () => this.#panes.forEach((pane) => pane.search(field.value)),
      onkeydown: (event) => event.key === "Enter" && step(event.shiftKey ? -1 : 1),
    });
    const button = (text, name, distance) =>
      html("button", { type: "button", "aria-label": name, onclick: () => step(distance) }, text);
    return [
      field,
      html("div.buttons", button("↑", "Previous match", -1), button("↓", "Next match", 1)),
    ];
  }

  #pick(picked, source) {
    const isPort = (box) => box.family === "port";
    const itself = (index) => index.byTest((box) => box === picked);
    const related = (index) =>
      isPort(picked)
        ? index.byTest((box) => isPort(box) && box.title === picked.title)
        : index.byNames(picked.origins);
    this.#inspector.showBox(picked); // first, since it makes room to scroll the last boxes up
    const [before, after] = this.#panes.map((pane) => pane.element.offsetTop);
    (before === after ? this : source).element.scrollIntoView(); // or they lie one above the other
    for (const pane of this.#panes) pane.find(pane === source ? itself : related);
  }
}

function formsOf({ name, graph, calls }) {
  return withBodies(name, graph).map((x) => ({ name: x.name, boxes: boxesOf(x.graph, calls) }));
}
