// What stands above the tabs: the options, the verdict and the main figures.

import { html } from "view/dom.js";
import { count, duration, plural, sentence, shape, size } from "view/format.js";
import { lossFigure, methodOf, quantizationCaveats } from "view/quantization.js";
import { figure, names } from "view/widgets.js";

const MOST_SHAPES = 3;
const TONES = { faster: "good", same: "warning", slower: "bad" };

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
  const { measured, verification, quantization, before, after, native } = report;
  return html(
    "div",
    speed(report),
    html(
      "div.figures",
      verificationFigure(verification, quantization),
      quantization && lossFigure(quantization),
      portableFigure(before, after, measured),
      nativeFigure(native),
    ),
    [...caveats(report)].map((caveat) => html("p.notice", { "data-tone": "warning" }, caveat)),
  );
}

/** Reports before version 4 have neither field. */
function speed({ measured, not_measured: reason, quantization }) {
  if (!measured) {
    const why = reason ? `: ${reason}` : "";
    return html("section.card.speed", html("p.note", `The speed was not measured${why}.`));
  }
  const { verdict: outcome, speedup, form, original_ms: original } = measured;
  const factor = (outcome === "slower" ? 1 / speedup : speedup).toFixed(2);
  const value = outcome === "same" ? "No faster" : `${factor}× ${outcome}`;
  const subject = form === "native" ? "Native code" : "The portable model";
  const detail =
    `${subject} takes ${time(measured[`${form}_ms`])}, and the ` +
    `${quantization ? "float " : ""}original takes ${time(original)} in ONNX Runtime.`;
  return html(
    "section.card.speed",
    { "data-tone": TONES[outcome] },
    html("div.value", `${value} than ONNX Runtime`),
    html("p", detail),
    html("p.note", conditions(measured)),
  );
}

function conditions({ spread, threads, shapes, inputs, onnxruntime, speedup_range: range }) {
  const named = Object.entries(shapes).map(([name, extents]) => `${name} ${shape(extents)}`);
  const spreads = Object.entries(spread).map(([form, x]) => `${form} ${Math.round(100 * x)}%`);
  return [
    `Timed in turns with ONNX Runtime ${onnxruntime}, on ${plural(threads, "thread")} and `,
    `${inputs} inputs${named.length ? ": " : ""}`,
    abridged(named),
    `. Half of the rounds gave a speedup of ${range.map((x) => x.toFixed(2)).join(" to ")}. `,
    `Spread of the runs: ${spreads.join(", ")}.`,
  ];
}

function time(milliseconds) {
  return duration(1000 * milliseconds);
}

function abridged(items) {
  const list = names(items, MOST_SHAPES, (item) => (item === items[0] ? item : `, ${item}`));
  list.className = "phrase";
  return list;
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

function portableFigure(before, after, measured) {
  const nodes = `${count(before.nodes)} → ${count(after.nodes)}`;
  const timed = measured?.portable_ms ? `; ${time(measured.portable_ms)} in ONNX Runtime` : "";
  return figure("Portable model", nodes, `ONNX nodes${timed}`);
}

function nativeFigure(native) {
  if (!native) return figure("Native code", "None", "only the portable model was asked for");
  if (!native.shapes)
    return figure("Native code", "None yet", "what can be native is compiled on first use");
  const memory = `${size(native.peak_memory_bytes)} of working memory`;
  const detail = `${memory}, beside ${size(native.weight_bytes)} of weights`;
  return figure("Native code", plural(native.calls.length, "kernel call"), detail);
}

function* caveats({ inputs, native, measured, fallback, quantization, rejected_rules: rejected }) {
  for (const note of measured?.notes ?? []) yield `${sentence(note)}.`;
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
  if (typical.length) yield ["The native figures are for ", abridged(typical), "."];
  for (const { node, op_type: type, reason } of native?.first_use ?? []) {
    yield `Code for ${type} ${node} is compiled on first use. ${sentence(reason)}`;
  }
  for (const { rule, reason } of rejected) yield `Rule ${rule} was left out. ${sentence(reason)}`;
}
