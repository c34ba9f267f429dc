// What stands above the tabs: the options, the verdict and the main figures.

import { html } from "view/dom.js";
import { count, duration, plural, sentence, shape, size } from "view/format.js";
import { lossFigure, methodOf, quantizationCaveats } from "view/quantization.js";
import { figure } from "view/widgets.js";

const MOST_SHAPES = 3;

export function verdict(passed) {
  if (passed === null) return { text: "Not checked", tone: "warning" };
  return passed ? { text: "Passed", tone: "good" } : { text: "Failed", tone: "bad" };
}

export function subtitle({ native, options, quantization, satura }) {
  const parts = [native && `target ${native.target}`, `${options.math} math`, options.precision];
  if (quantization) parts.push(methodOf(quantization));
  return html("p.note", [...parts.filter(Boolean), `satura ${satura}`].join(" · "));
}

export function headline(report) {
  const { verification, quantization, before, after, native } = report;
  return html(
    "div",
    html(
      "div.figures",
      verificationFigure(verification, quantization),
      quantization && lossFigure(quantization),
      figure("Portable model", `${count(before.nodes)} → ${count(after.nodes)}`, "ONNX nodes"),
      nativeFigures(native),
    ),
    [...caveats(report)].map((caveat) => html("p.notice", { "data-tone": "warning" }, caveat)),
  );
}

function verificationFigure({ passed, reason, oracle, samples, proven, portable }, quantization) {
  const { text, tone } = verdict(passed);
  if (passed === null)
    return figure("Verification", portable?.passed ? "In part" : text, reason, tone);
  // Reports of the first version do not say how many samples proved anything.
  const some = proven < samples ? `${proven} of ` : "";
  const reference = quantization ? `the quantized model in ${oracle}` : oracle;
  const detail = `against ${reference}, on ${some}${plural(samples, "sample")}`;
  return figure("Verification", text, detail, tone);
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

function* caveats({ inputs, native, fallback, quantization, rejected_rules: rejected }) {
  if (quantization) yield* quantizationCaveats(quantization);
  const refused = fallback.filter((entry) => entry.runs === false).length;
  if (refused) {
    yield `Neither satura nor ONNX Runtime can run ${plural(refused, "node")}: see Missed.`;
  }
  const running = fallback.length - refused;
  if (running) {
    yield `ONNX Runtime runs ${plural(running, "node")} without native code: see Missed.`;
  }
  const isDynamic = (input) => !input.shape?.every(Number.isInteger);
  const typical = inputs
    .filter((input) => isDynamic(input) && native?.shapes?.[input.name])
    .map(({ name }) => `${name} ${shape(native.shapes[name])}`);
  if (typical.length) {
    const others = typical.length > MOST_SHAPES ? ` and ${typical.length - MOST_SHAPES} more` : "";
    yield `The native figures are for ${typical.slice(0, MOST_SHAPES).join(", ")}${others}.`;
  }
  for (const { node, op_type: type, reason } of native?.first_use ?? []) {
    yield `Code for ${type} ${node} is compiled on first use. ${sentence(reason)}`;
  }
  for (const { rule, reason } of rejected) yield `Rule ${rule} was left out. ${sentence(reason)}`;
}
