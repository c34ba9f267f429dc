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

// As in codegen/standalone/example.py.
const C_USAGE = "cc main.c -L. -l:model.so -Wl,-rpath,'$ORIGIN' -o main && ./main";
const NO_LIBRARY = "A library needs native code for every node, all of it compiled ahead.";

export function downloadAll(url, modelFile) {
  const download = `${modelFile.replace(/\.[^.]*$/, "")}-satura.zip`;
  const title = "Every file of the result, as a zip file that satura.load reads";
  return html("a.download-all", { href: url, download, title }, "Download all");
}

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
  const forPython = "satura.load reads a folder or a zip file that holds every file on this tab.";
  const command = "main.c" in urls && html("pre.command", C_USAGE);
  return html(
    "div.columns",
    html(
      "div.stack",
      group("Portable model"),
      report.native?.standalone
        ? group("C library", "It runs without Python.", command)
        : card("C library", NO_LIBRARY),
      report.native?.features && requirements(report.native),
      group("Report"),
    ),
    html(
      "div.stack",
      group("Compiler stages"),
      card("For Python", forPython, list(Object.fromEntries(others.map((name) => [name, ""])))),
    ),
  );
}

function requirements({ triple, features }) {
  const system = `Linux with glibc, on ${triple.split("-")[0]}`;
  const sets = features.map((name) => html("code", name));
  const facts = { System: system, "Instruction sets": sets.length ? sets : "Only the baseline" };
  const rows = Object.entries(facts).map(([term, value]) => [
    html("dt", term),
    html("dd", html("span.names", value)),
  ]);
  const note = "The code checks these as it loads. For another CPU, optimize with that target.";
  return card("What the native code needs", note, html("dl", rows));
}
