// The sheet at the foot of the page, which describes a node or shows a kernel's loop IR.

import { fill, html } from "view/dom.js";
import { count, duration, operations, percent, plural, size, sum } from "view/format.js";
import { link, names, nodeName } from "view/widgets.js";

const MOST_ORIGINS = 40;
const KEYWORD = /\b(kernel|parallel|for|unroll|in|local|let|if|else|while|scratch|prefetch)\b/;
const TYPE = /\b((?:bool|bf16|[fiu]\d+)(?:x\d+)?)\b/;
const TOKENS = new RegExp(`${KEYWORD.source}|${TYPE.source}`);

export class Inspector {
  #total;
  #showInGraph;
  #opener = null;

  constructor(calls, showInGraph) {
    this.#total = sum(calls, (call) => call.total);
    this.#showInGraph = showInGraph;
    this.element = html("aside.inspector", { "aria-label": "Inspector", tabindex: -1 });
    this.element.hidden = true;
    // A page that shows another result drops this element, but not a listener on the window.
    const onkeydown = (event) => {
      if (!this.element.isConnected) removeEventListener("keydown", onkeydown);
      else if (event.key === "Escape") this.close();
    };
    addEventListener("keydown", onkeydown);
  }

  showCall(call) {
    const each = call.runs > 1 ? ` each, ${duration(call.total)} in all` : "";
    const facts = {
      Kernel: html("code", call.kernel),
      Operators: call.operators.length > 1 && call.operators.join(", "),
      Call: count(call.number),
      Result: call.type && html("code", call.type),
      Predicted: `${duration(call.microseconds)}${each} (${percent(call.total, this.#total)})`,
      Runs: runsOf(call),
      Work: `${operations(call.flops)}, ${size(call.bytes)} moved`,
      "ONNX nodes": this.#origins(call.origins),
    };
    this.#open(call.title, facts, html("pre.loops", { tabindex: 0 }, highlighted(call.text)));
  }

  /** `box` is one of a drawing's. */
  showBox(box) {
    if (box.call) return this.showCall(box.call);
    const list = (items) => items.length > 0 && names(items, MOST_ORIGINS);
    this.#open(box.title, {
      Result: html("code", box.type),
      Operands: list(box.inputs.map((input) => `${input.title} ${input.type}`)),
      Constants: list(box.constants),
      "ONNX nodes": this.#origins(box.origins),
    });
  }

  /** The focus goes back to where it was, unless it has moved on. */
  close() {
    if (this.element.contains(document.activeElement)) this.#opener?.focus({ preventScroll: true });
    this.element.hidden = true;
  }

  #origins(origins) {
    const show = (name) => link(nodeName(name), () => this.#showInGraph(name));
    return origins.length > 0 && names(origins, MOST_ORIGINS, show);
  }

  #open(title, facts, code) {
    const rows = Object.entries(facts)
      .filter(([, value]) => value)
      .map(([term, value]) => [html("dt", term), html("dd", value)]);
    const close = html("button", { type: "button", onclick: () => this.close() }, "Close");
    const header = html("header", html("h2", title), close);
    if (!this.element.contains(document.activeElement)) this.#opener = document.activeElement;
    fill(this.element, header, html("div.content", html("dl", rows), code));
    this.element.hidden = false;
    this.element.focus({ preventScroll: true });
  }
}

function runsOf({ runs, runs_vary: varies }) {
  if (!varies) return runs !== 1 && plural(runs, "time");
  if (!runs) return "When data chooses this arm of its If; the dearer arm is the one counted";
  return `As often as data decides; counted as ${plural(runs, "time")}`;
}

/** Splitting by TOKENS gives plain text, a keyword and a type in turn. */
function highlighted(text) {
  const styles = [null, "span.keyword", "span.type"];
  return text.split(TOKENS).map((part, index) => {
    const style = styles[index % styles.length];
    return part && style ? html(style, part) : part;
  });
}
