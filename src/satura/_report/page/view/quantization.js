// What quantizing the float model did, and what it lost.

import { html } from "view/dom.js";
import { count, plural, sentence } from "view/format.js";
import { badge, bar, card, figure, names, table } from "view/widgets.js";

const MOST_OUTPUTS = 5;

export function methodOf({ mode, method }) {
  return method === "weights" ? `${mode} weights` : `${method} ${mode}`;
}

export function lossFigure(quantization) {
  const { loss, reason } = quantization;
  if (loss === null) return figure("Quantization loss", "Not measured", reason, "warning");
  const note = `from the float model, on ${inputsOf(quantization)}`;
  return figure("Quantization loss", share(loss), note);
}

export function* quantizationCaveats({ measured_on: inputs, quantized_layers: layers }) {
  if (!layers) yield "No layer is quantized, since none keeps within the limit on the loss.";
  else if (inputs === "generated")
    yield "The loss is measured on generated inputs, and may be different on real ones.";
}

export function quantizationCard(quantization) {
  const { outputs, worst_layers: worst, float_layers: floats } = quantization;
  const byLoss = outputs.toSorted((a, b) => b.loss - a.loss).slice(0, MOST_OUTPUTS);
  const outputRows = byLoss.map(({ name, loss, cosine }) => [
    html("code", name),
    share(loss),
    cosine?.toFixed(4),
  ]);
  const layerRows = worst.map(({ node, loss, quantized }) => [
    [html("code", node), " ", !quantized && badge("stays float", "good")],
    bar(loss / (worst[0].loss || 1)),
    share(loss),
  ]);
  const floatRows = [...Map.groupBy(floats, (layer) => layer.reason)].map(([reason, layers]) => {
    const nodes = layers.map((layer) => layer.node);
    return [sentence(reason), names(nodes, 5)];
  });
  const tables = [
    [[outputs.length > MOST_OUTPUTS ? "Worst outputs" : "Output", ">Loss", ">Cosine"], outputRows],
    [["Layers that lose most", "", ">Loss alone"], layerRows],
    [["Stays float because", "Layers"], floatRows],
  ];
  const content = tables.filter(([, rows]) => rows.length).map((parts) => table(...parts));
  return card("Quantization", summary(quantization), content);
}

function summary(quantization) {
  const { quantized_layers: layers, float_layers: floats, max_loss: limit } = quantization;
  const { calibration_samples: samples, opset_before: before, opset_after: after } = quantization;
  const total = plural(layers + floats.length, "layer");
  const calibrated = samples ? `, calibrated on ${plural(samples, "sample")}` : "";
  return [
    `${count(layers)} of ${total} in ${methodOf(quantization)}${calibrated}.`,
    after !== before && `The opset is raised from ${before} to ${after}.`,
    "A loss is the norm of an output’s error over that of the float model’s output.",
    limit !== null && `The limit is ${share(limit)}.`,
  ]
    .filter(Boolean)
    .join(" ");
}

function inputsOf({ measured_on: inputs, samples }) {
  return plural(samples, inputs === "generated" ? "generated input" : "sample input");
}

function share(loss) {
  return `${Number((100 * loss).toPrecision(3))}%`;
}
