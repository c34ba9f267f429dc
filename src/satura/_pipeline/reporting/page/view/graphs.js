// The graphs before and after, side by side. Choosing a node in one finds it in the other.

import { boxesOf } from "view/boxes.js";
import { html } from "view/dom.js";
import { Pane } from "view/pane.js";
import { choice } from "view/widgets.js";

const HINT =
  "Click a node to find it on the other side, and a kernel for its loop IR. " +
  "Drag to pan; Ctrl and the wheel zoom.";

export class GraphsTab {
  #imported;
  #results;
  #inspector;
  #panes;
  #ready;

  constructor(details, programs, inspector) {
    this.#imported = boxesOf(details.imported);
    this.#results = [
      ...programs.map(({ name, graph, calls }) => ({ name, boxes: boxesOf(graph, calls) })),
      { name: "Portable graph", boxes: boxesOf(details.portable) },
    ];
    this.#inspector = inspector;
  }

  build() {
    const names = this.#results.map((result) => result.name);
    const form = choice("Form", names, (index) => after.show(this.#results[index].boxes));
    const before = new Pane("Before", html("span", "As imported"), (box) => this.#pick(box, before));
    const after = new Pane("After", form, (box) => this.#pick(box, after));
    this.#panes = [before, after];
    this.#ready = Promise.all([before.show(this.#imported), after.show(this.#results[0].boxes)]);
    this.element = html(
      "div.graphs",
      html("div.toolbar", this.#searchControls(), html("span.note", HINT)),
      html("div.panes", before.element, after.element),
    );
    return this.element;
  }

  /** Selects whatever came from the ONNX node of this name. */
  async showOrigin(name) {
    await this.#ready;
    this.element.scrollIntoView();
    for (const pane of this.#panes) pane.select((box) => box.origins.includes(name), true);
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
    return [field, html("div.buttons", button("↑", "Previous match", -1), button("↓", "Next match", 1))];
  }

  #pick(picked, source) {
    const isPort = (box) => box.family === "port";
    const related = (box) =>
      isPort(picked)
        ? isPort(box) && box.title === picked.title
        : box.origins.some((name) => picked.origins.includes(name));
    this.#inspector.showBox(picked); // first, since it makes room to scroll the last boxes up
    this.element.scrollIntoView();
    for (const pane of this.#panes) {
      pane.select(pane === source ? (box) => box === picked : related, true);
    }
  }
}
