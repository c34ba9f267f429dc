// The page's three states: the form, a job in progress, and its result.
// The job's id is kept in the address, so a reload or a shared link comes back to it.

import { artifactUrls, cancelJob, fetchDetails, followJob, Problem, submitJob } from "app/api.js";
import { Form } from "app/form.js";
import { Progress } from "app/progress.js";
import { fill, html, pageData } from "view/dom.js";
import { showResult } from "view/result.js";

const byId = (id) => document.getElementById(id);
const form = new Form(pageData(), showProblem, () => showState("form"));
const titles = new Map();
let running = null;

byId("form").addEventListener("submit", (event) => {
  event.preventDefault();
  run(async (signal, progress) => {
    const body = await form.body();
    const job = await submitJob(body, signal, (fraction) => progress.uploading(fraction));
    titles.set(job.id, form.modelName);
    if (jobInAddress() !== job.id) history.pushState(null, "", `#job=${job.id}`);
    return job.id;
  });
});
byId("cancel").addEventListener("click", () => {
  const { id, controller } = running;
  controller.abort();
  leaveJob();
  if (id) cancelJob(id).catch(showProblem);
});
byId("edit").addEventListener("click", leaveJob);
addEventListener("popstate", openAddress);
openAddress();

function jobInAddress() {
  return new URLSearchParams(location.hash.slice(1)).get("job");
}

function openAddress() {
  running?.controller.abort();
  const id = jobInAddress();
  if (id) run(async () => id);
  else showState("form");
}

function leaveJob() {
  if (jobInAddress()) history.pushState(null, "", location.pathname);
  showState("form");
}

/** Follows the job whose id `start` gives, to its result or its problem. */
async function run(start) {
  const attempt = (running = { id: null, controller: new AbortController() });
  const { signal } = attempt.controller;
  const progress = new Progress(byId("progress"));
  showState("running");
  try {
    attempt.id = await start(signal, progress);
    const job = await followJob(attempt.id, signal, (job) => progress.working(job));
    const details = await fetchDetails(job, signal);
    const title = titles.get(job.id) ?? `Job ${job.id.slice(0, 8)}`;
    showState("result");
    showResult(byId("result"), { title, report: job.report, details, urls: artifactUrls(job) });
    scrollTo(0, 0);
  } catch (error) {
    if (!signal.aborted) showProblem(error);
  }
}

function showState(state) {
  byId("form").hidden = state === "result";
  byId("result").hidden = byId("edit").hidden = state !== "result";
  byId("cancel").hidden = byId("progress").hidden = state !== "running";
  byId("submit").disabled = byId("fields").disabled = state === "running";
  byId("problem").hidden = true;
  if (state !== "result") fill(byId("result"));
}

function showProblem(error) {
  const title = error instanceof Problem ? error.title : "The page failed";
  showState("form");
  fill(byId("problem"), html("strong", title), html("p", error.message));
  byId("problem").hidden = false;
  byId("problem").scrollIntoView({ block: "nearest" });
}
