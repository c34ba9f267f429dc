// Shows how far a job has come.

import { fill, html } from "view/dom.js";

const ACTIVITIES = {
  load: "Reading the model",
  import: "Importing the graph",
  quantize: "Quantizing, and measuring the loss",
  rewrite: "Searching for the cheapest form",
  export: "Writing the portable model",
  lower: "Scheduling kernels",
  compile: "Generating machine code",
  verify: "Comparing with the original",
  measure: "Timing it against ONNX Runtime",
  report: "Writing the report and the files",
};

export class Progress {
  #steps = html("ol");
  #status = html("span", { role: "status" });
  #clock = html("span.note");
  #start = performance.now();
  #furthest = 0;
  #quantizes = false;

  /** Only a job that is seen from its start gets a clock. */
  constructor(element, isNew) {
    fill(element, this.#steps, this.#status, isNew && this.#clock);
  }

  uploading(fraction) {
    this.#say(fraction < 1 ? `Uploading: ${Math.floor(100 * fraction)}%` : "Checking the upload");
  }

  /** `job` is null while the service does not answer. */
  working(job) {
    if (!job) return this.#say("Waiting for the service to come back");
    const { stage, stages } = job.progress;
    const current = stages.indexOf(stage);
    // The portable model is verified before the native stages, which are then not yet done.
    if (stage !== "verify") this.#furthest = Math.max(this.#furthest, current);
    if (!this.#steps.firstChild)
      fill(
        this.#steps,
        stages.map((name) => html("li", name)),
      );
    [...this.#steps.children].forEach((step, index) => {
      step.classList.toggle("done", current >= 0 && index <= this.#furthest);
      // Most jobs skip it, and must not seem to have done it.
      if (stages[index] === "quantize") step.hidden = !(this.#quantizes ||= index === current);
      step.ariaCurrent = index === current ? "step" : null;
    });
    this.#say(job.state === "queued" ? "Waiting for a worker" : (ACTIVITIES[stage] ?? "Working"));
  }

  #say(text) {
    if (this.#status.textContent !== text) fill(this.#status, text);
    fill(this.#clock, `${Math.floor((performance.now() - this.#start) / 1000)} s`);
  }
}
