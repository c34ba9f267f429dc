// A graph as SVG, with its selection and its search results marked.

import { svg } from "view/dom.js";
import { largest, shortened } from "view/format.js";
import { Roving } from "view/keyboard.js";
import { layOut } from "view/layout.js";

const BOX_HEIGHT = 42;
const LINE_HEIGHT = 16;
const PADDING = 12;
const LONGEST_LINE = 46;
/** As much as fits, up to a "+" or a slash if there is one. */
const LINE = new RegExp(`.{1,${LONGEST_LINE}}(?:$| \\+ |/)|.{${LONGEST_LINE}}`, "gsu");
const ARROW = 5;
const STUB_WIDTH = 100;

const ruler = document.createElement("canvas").getContext("2d");

export class Drawing {
  #edges;
  #elements = new Map();
  #highlights = svg("g.highlights");
  #keys;

  /** Resolves once the boxes are laid out. */
  static async of(boxes, onclick) {
    const style = getComputedStyle(document.body);
    for (const box of boxes) measure(box, style);
    return new Drawing(boxes, await layOut(boxes), onclick);
  }

  constructor(boxes, edges, onclick) {
    this.boxes = boxes;
    const drawn = (this.#edges = edges.filter((edge) => edge.points));
    const stubs = Map.groupBy(
      edges.filter((edge) => !edge.points),
      (edge) => edge.to,
    );
    const bends = drawn.flatMap((edge) => edge.points);
    const right = (box) => box.x + box.width / 2 + (stubs.has(box) ? STUB_WIDTH : 0);
    this.width = Math.max(
      largest(boxes, right),
      largest(bends, (point) => point.x),
    );
    this.height = largest(boxes, (box) => box.y + box.height / 2);
    for (const box of boxes) this.#elements.set(box, boxElement(box, onclick));
    const order = boxes.toSorted((a, b) => a.y - b.y || a.x - b.x);
    this.#keys = new Roving(
      order.map((box) => this.#elements.get(box)),
      (index, step) => order.indexOf(neighbour(order[index], order, step)),
    );
    this.element = svg(
      "g",
      svg(
        "g.edges",
        drawn.map(line),
        [...stubs.values()].map((cut) => stub(cut, onclick)),
      ),
      this.#highlights,
      [...this.#elements.values()],
    );
  }

  /** Gives these boxes, and no others, a class. */
  mark(name, boxes) {
    const marked = new Set(boxes);
    for (const [box, element] of this.#elements) element.classList.toggle(name, marked.has(box));
  }

  select(boxes) {
    this.mark("selected", boxes);
    if (boxes.length) this.#keys.stopAt(this.#elements.get(boxes[0]));
    const selected = new Set(boxes);
    const touching = this.#edges.filter(({ from, to }) => selected.has(from) || selected.has(to));
    this.#highlights.replaceChildren(...touching.map(line));
  }

  focus(box) {
    this.#elements.get(box).focus({ preventScroll: true });
  }
}

/** The nearest operand above a box, or reader below it. */
function neighbour(box, order, step) {
  if (step < 0) return order.findLast((other) => box.inputs.includes(other));
  return order.find((other) => other.inputs.includes(box));
}

/** A title is never cut, since two kernels may differ only in their last operator. */
function lines(box) {
  const detail = [shortened(box.type, LONGEST_LINE), box.note].filter(Boolean).join(" · ");
  return { titles: box.title.match(LINE) ?? [""], detail };
}

/** The fonts are those of `.box text` in the style sheet. */
function measure(box, style) {
  const { titles, detail } = lines(box);
  const width = (text, font) => Object.assign(ruler, { font }).measureText(text).width;
  const widest = Math.max(
    largest(titles, (title) => width(title, `600 13px ${style.fontFamily}`)),
    width(detail, `11px ${style.getPropertyValue("--monospace")}`),
  );
  box.width = Math.ceil(widest) + 2 * PADDING;
  box.height = BOX_HEIGHT + LINE_HEIGHT * (titles.length - 1);
}

function boxElement(box, onclick) {
  const { x, y, width, height, family } = box;
  const { titles, detail } = lines(box);
  const top = (BOX_HEIGHT - height) / 2 - 3;
  const row = (text, index) => svg("tspan", { x: 0, y: top + LINE_HEIGHT * index }, text);
  return svg(
    "g.box",
    {
      transform: `translate(${x} ${y})`,
      "data-family": family,
      "aria-label": [box.title, box.type, ...box.origins.slice(0, 1)].join(", "),
      onclick: () => onclick(box),
    },
    svg("title", box.origins.join("\n") || box.title),
    svg("rect", { x: -width / 2, y: -height / 2, width, height, rx: family === "port" ? 20 : 6 }),
    svg("text.title", { y: top }, titles.length > 1 ? titles.map(row) : titles),
    svg("text.detail", { y: top + LINE_HEIGHT * titles.length }, detail),
  );
}

/** A curve that rounds the corners of `points`, with an arrowhead. */
function line({ points }) {
  const at = ({ x, y }) => `${x.toFixed(1)} ${y.toFixed(1)}`;
  const between = (a, b) => ({ x: (a.x + b.x) / 2, y: (a.y + b.y) / 2 });
  const [before, end] = points.slice(-2);
  const corners = points.slice(1, -1).map((x, i) => `Q${at(x)} ${at(between(x, points[i + 2]))}`);
  const angle = Math.atan2(before.y - end.y, before.x - end.x);
  const [left, right] = [angle - 0.5, angle + 0.5].map((turned) => ({
    x: end.x + ARROW * Math.cos(turned),
    y: end.y + ARROW * Math.sin(turned),
  }));
  const arrow = `M${at(left)}L${at(end)}L${at(right)}`;
  return svg("path", { d: `M${at(points[0])}${corners.join("")}L${at(end)}${arrow}` });
}

/** Stands for the edges into one box that are too long to draw, with a link to each source. */
function stub(edges, onclick) {
  const [{ to }] = edges;
  const end = { x: to.x + to.width / 2 - PADDING, y: to.y - to.height / 2 };
  const start = { x: end.x + PADDING, y: end.y - PADDING };
  const sources = edges.map(({ from }, index) => [
    index > 0 && ", ",
    svg("tspan", { onclick: () => onclick(from) }, shortened(from.title, 20)),
  ]);
  const label = svg("text", { x: start.x + 3, y: start.y + 3 }, "from ", sources);
  return svg("g.stub", line({ points: [start, end] }), label);
}
