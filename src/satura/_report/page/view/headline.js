// What stands above the tabs: the options, the verdict and the main figures.

import { html } from "view/dom.js";
import { count, duration, plural, sentence, shape, size } from "view/format.js";
import { figure } from "view/widgets.js";

export function verdict(passed) {
  if (passed === null) return { text: "Not checked", tone: "warning" };
  return passed ? { text: "Passed", tone: "good" } : { text: "Failed", tone: "bad" };
}

export function subtitle({ native, options, satura }) {
  const parts = [native && `target ${native.target}`, `${options.math} math`, options.precision];
  return html("p.note", [...parts.filter(Boolean), `satura ${satura}`].join(" · "));
}

export function headline(report) {
  const { verification, before, after, native } = report;
  return html(
    "div",
    html(
      "div.figures",
      verificationFigure(verification),
      figure("Portable model", `${count(before.nodes)} → ${count(after.nodes)}`, "ONNX nodes"),
      nativeFigures(native),
    ),
    [...caveats(report)].map((caveat) => html("p.notice", { "data-tone": "warning" }, caveat)),
  );
}

function verificationFigure({ passed, reason, oracle, samples, portable }) {
  const { text, tone } = verdict(passed);
  if (passed === null)
    return figure("Verification", portable?.passed ? "In part" : text, reason, tone);
  return figure("Verification", text, `against ${oracle}, on ${plural(samples, "sample")}`, tone);
}

function nativeFigures(native) {
  if (!native) return figure("Native code", "None", "only the portable model was asked for");
  if (!native.shapes)
    return figure("Native code", "None yet", "what can be native is compiled on first use");
  const weights = `for each call, beside ${size(native.weight_bytes)} of weights`;
  const calls = `predicted, in ${plural(native.calls.length, "kernel call")}`;
  return [
    figure("Native code", duration(native.cost_after), calls),
    figure("Working memory", size(native.peak_memory_bytes), weights),
  ];
}

function* caveats({ native, fallback, rejected_rules: rejected }) {
  if (fallback.length) {
    yield `ONNX Runtime runs ${plural(fallback.length, "node")} without native code: see Missed.`;
  }
  if (native?.shapes && !native.standalone) {
    const shapes = Object.entries(native.shapes).map(([name, dims]) => `${name} ${shape(dims)}`);
    yield `The native figures are for ${shapes.join(", ")}. Each shape is compiled on first use.`;
  }
  for (const { rule, reason } of rejected) yield `Rule ${rule} was left out. ${sentence(reason)}`;
}
