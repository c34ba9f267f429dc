// The page's states: the form, the form's job in progress, a job that the address names, and a
// result. The job's id is kept in the address, so a reload or a shared link comes back to it.

import { archiveUrl, artifactUrls, fetchDetails, followJob, Problem, submitJob } from "app/api.js";
import { Form } from "app/form.js";
import { reworded } from "app/messages.js";
import { Progress } from "app/progress.js";
import { recalled, remember, withdrawAll } from "app/submissions.js";
import { fill, html, pageData } from "view/dom.js";
import { showResult } from "view/result.js";

const byId = (id) => document.getElementById(id);
const form = new Form(pageData(), showProblem, leaveJob);
let running = null;

byId("form").addEventListener("submit", (event) => {
  event.preventDefault();
  run("running", async (signal, progress) => {
    const body = await form.body();
    const job = await submitJob(body, signal, (fraction) => progress.uploading(fraction));
    remember(job, body.get("model").name);
    if (jobInAddress() !== job.id) history.pushState(null, "", `#job=${job.id}`);
    return job.id;
  });
});
byId("cancel").addEventListener("click", () => {
  const { id, controller } = running;
  controller.abort();
  leaveJob();
  byId("submit").focus();
  if (id) withdrawAll(id).catch(showProblem);
});
byId("edit").addEventListener("click", () => {
  leaveJob();
  byId("files").focus();
});
addEventListener("popstate", openAddress);
openAddress();

function jobInAddress() {
  return new URLSearchParams(location.hash.slice(1)).get("job");
}

function openAddress() {
  running?.controller.abort();
  const id = jobInAddress();
  if (id) run("watching", async () => id);
  else showState("form");
}

function leaveJob() {
  if (jobInAddress()) history.pushState(null, "", location.pathname);
  showState("form");
}

/** Follows the job whose id `start` gives, to its result or its problem. */
async function run(state, start) {
  const attempt = (running = { id: null, controller: new AbortController() });
  const { signal } = attempt.controller;
  const progress = new Progress(byId("progress"), state === "running");
  showState(state);
  fill(byId("watched"), "Opening the job");
  fill(byId("cancel"), state === "running" ? "Cancel" : "Close");
  if (state === "running") byId("cancel").focus({ preventScroll: true });
  try {
    attempt.id = await start(signal, progress);
    const job = await followJob(attempt.id, signal, (job) => {
      progress.working(job);
      if (job) showWatched(job);
    });
    const { report } = job;
    const details = await fetchDetails(job, signal);
    const links = { urls: artifactUrls(job), archive: archiveUrl(job) };
    showState("result");
    showResult(byId("result"), { title: titleOf(job), report, details, reworded, ...links });
    byId("result").querySelector("h1").focus({ preventScroll: true });
    scrollTo(0, 0);
  } catch (error) {
    if (!signal.aborted) showProblem(error);
  }
}

function titleOf({ id, model_file: name }) {
  return recalled(id).modelFile ?? name ?? `Job ${id.slice(0, 8)}`;
}

/** Only a tab that sent the job can cancel it. */
function showWatched(job) {
  byId("watched").textContent = `Optimizing ${titleOf(job)}`;
  byId("cancel").textContent = recalled(job.id).interests.length ? "Cancel" : "Close";
}

/** The fields are hidden beside a job from the address, since they say nothing about it. */
function showState(state) {
  const isBusy = state === "running" || state === "watching";
  byId("form").hidden = state === "result";
  byId("result").hidden = byId("edit").hidden = state !== "result";
  byId("fields").hidden = byId("submit").hidden = state === "watching";
  byId("watched").hidden = state !== "watching";
  byId("cancel").hidden = byId("progress").hidden = !isBusy;
  byId("submit").disabled = byId("fields").disabled = isBusy;
  byId("problem").hidden = true;
  if (state !== "result") fill(byId("result"));
  document.title = "satura";
}

function showProblem(error) {
  const isKnown = error instanceof Problem;
  showState("form");
  const text = isKnown ? form.explain(error) : error.message;
  fill(byId("problem"), html("strong", isKnown ? error.title : "The page failed"), html("p", text));
  byId("problem").hidden = false;
  byId("problem").scrollIntoView({ block: "nearest" });
}
