// The first tab: before and after, verification, the interface and the compiler's own time.

import { html } from "view/dom.js";
import { count, duration, largest, sentence, shape, size, sum } from "view/format.js";
import { verdict } from "view/headline.js";
import { quantizationCard } from "view/quantization.js";
import { badge, bar, card, table } from "view/widgets.js";

const METRICS = { max: "Largest relative error", l2: "Relative L2 error" };

export function overviewTab(report) {
  const { quantization } = report;
  return html(
    "div.columns",
    html("div.stack", quantization && quantizationCard(quantization), comparison(report)),
    html("div.stack", verification(report), signature(report), stages(report)),
  );
}

function comparison({ before, after }) {
  const [old, current] = [before, after].map((model) => new Map(Object.entries(model.operators)));
  const operators = [...new Set([...old.keys(), ...current.keys()])].sort();
  const total = (label, key, show) =>
    row(label, before[key], after[key], show).map((cell) => html("strong", cell));
  const rows = [
    total("Nodes, without Constant", "nodes", count),
    total("Weights", "weight_bytes", size),
    ...operators.map((name) => row(name, old.get(name) ?? 0, current.get(name) ?? 0, count)),
  ];
  const headings = ["", ">Before", ">After", ">Change"];
  return card("Before and after", "The original and the portable model.", table(headings, rows));
}

function row(label, before, after, show) {
  const change = show(Math.abs(after - before));
  const cell = after < before ? html("span.fewer", `−${change}`) : after > before && `+${change}`;
  return [label, show(before), show(after), cell];
}

function verification({ verification: result, quantization }) {
  const forms = { "Portable model": result.portable, "Native code": result.native };
  const rows = Object.entries(forms)
    .filter(([, check]) => check)
    .map(([name, check]) => {
      const { text, tone } = verdict(check.passed);
      return [html("span.unbroken", name), badge(text, tone), outcome(check, result.samples)];
    });
  if (!rows.length) return card("Verification", sentence(result.reason ?? "not checked"));
  const reference = quantization ? "quantized" : "original";
  const note = `Each form's outputs are compared with those of the ${reference} model.`;
  return card("Verification", note, table(["Form", "Result", "Detail"], rows));
}

function outcome(check, samples) {
  const { reason, metric, error, tolerance, proven, proven_error: provenError } = check;
  const parts = [reason];
  if (error !== null) {
    const limit = Number(tolerance.toPrecision(2));
    parts.push(`${METRICS[metric]} ${error.toExponential(1)}, of ${limit} allowed`);
  }
  if (metric && proven !== undefined) {
    const within = provenError !== null && provenError < error;
    const worst = within ? `, with an error of ${provenError.toExponential(1)}` : "";
    parts.push(`${proven} of ${samples} samples proved something${worst}`);
  }
  return [...parts, ...(check.disagreements ?? [])].filter(Boolean).map(sentence).join(". ");
}

function signature({ inputs, outputs }) {
  const rows = (role, values) =>
    values.map((value) => [
      role,
      html("code", value.name),
      value.type.replace(/^tensor\((.*)\)$/, "$1"),
      shape(value.shape),
    ]);
  const all = [...rows("Input", inputs), ...rows("Output", outputs)];
  return card("Inputs and outputs", null, table(["", "Name", "Type", "Shape"], all));
}

function stages({ seconds, peak_memory_bytes: memory }) {
  const entries = Object.entries(seconds);
  const longest = largest(entries, ([, time]) => time);
  const rows = entries.map(([name, time]) => [name, bar(time / longest), duration(time * 1e6)]);
  const total = duration(sum(entries, ([, time]) => time) * 1e6);
  const note = `${total} in all, with at most ${size(memory)} of memory.`;
  return card("Time to compile", note, table(["Stage", "", ">Time"], rows));
}
