// The files of a result, grouped by what they are for.

import { html } from "view/dom.js";
import { card } from "view/widgets.js";

const GROUPS = {
  "Portable model": {
    "model.onnx": "Standard ONNX, for any runtime",
    "model.onnx.data": "Its weights; keep them beside it",
  },
  "C library": {
    "main.c": "A program that runs the model once",
    "model.h": "The functions, inputs and outputs",
    "model.so": "The code, as a shared library",
    "model.o": "The same code, to link in",
    "weights.bin": "The packed weights",
  },
  Report: {
    "report.html": "This view, as one file",
    "report.json": "Its figures, as data",
  },
  "Compiler stages": {
    "graph.txt": "The imported graph",
    "portable.txt": "The portable graph",
    "optimized.txt": "The optimized graph",
    "loops.txt": "The loop IR and its buffer plan",
    "model.ll": "LLVM IR",
    "model.s": "Assembly",
    "graph.dot": "The imported graph, for Graphviz",
    "portable.dot": "The portable graph, for Graphviz",
    "optimized.dot": "The optimized graph, for Graphviz",
  },
};

const C_USAGE = "cc main.c -I. -L. -l:model.so -Wl,-rpath,'$ORIGIN' -o main";
const NO_LIBRARY = "A library needs native code for every node, all of it compiled ahead.";

export function downloadsTab(urls, report) {
  const entry = ([name, purpose]) =>
    name in urls && [
      html("dt", html("a", { href: urls[name], download: name }, name)),
      html("dd", purpose),
    ];
  const list = (files) => html("dl.files", Object.entries(files).map(entry));
  const group = (title, note, ...more) => card(title, note, list(GROUPS[title]), more);

  const described = Object.assign({}, ...Object.values(GROUPS));
  const others = Object.keys(urls).filter((name) => !(name in described));
  const forPython = "satura.load reads a folder that holds every file on this tab.";
  return html(
    "div.columns",
    html(
      "div.stack",
      group("Portable model"),
      report.native?.standalone
        ? group("C library", "It runs without Python.", html("pre.command", C_USAGE))
        : card("C library", NO_LIBRARY),
      group("Report"),
    ),
    html(
      "div.stack",
      group("Compiler stages"),
      card("For Python", forPython, list(Object.fromEntries(others.map((name) => [name, ""])))),
    ),
  );
}
