// The service's routes. URLs are relative, since a proxy may change the host that the service sees.

const POLL_MILLISECONDS = 250;
const RETRY_MILLISECONDS = 2000;
const UNREACHABLE = "The service cannot be reached";
const TEMPORARY_STATUSES = [0, 502, 503, 504];

/** A failure to show the user. Its `status` is 0 if there was no answer. */
export class Problem extends Error {
  constructor(title, detail, status) {
    super(detail);
    Object.assign(this, { title, status });
  }
}

/**
 * Once the whole body is out, the service may accept it at any moment. So from then on an abort
 * leaves the request open, and withdraws it when it has been answered.
 */
export async function submitJob(body, signal, onprogress) {
  signal.throwIfAborted();
  const upload = new AbortController();
  let isSent = false;
  signal.addEventListener("abort", () => isSent || upload.abort());
  const job = await request("POST", "optimize", {
    body,
    signal: upload.signal,
    onprogress: (fraction) => {
      isSent = fraction === 1;
      if (!signal.aborted) onprogress(fraction);
    },
  });
  if (signal.aborted) await withdraw(interestOf(job));
  signal.throwIfAborted();
  return job;
}

export function interestOf(job) {
  return `${jobUrl(job.id)}/interests/${job.interest.split("/").at(-1)}`;
}

/** The job goes on if another client wants it, and a finished one stays. */
export async function withdraw(interest) {
  await request("DELETE", interest, {}).catch((problem) => {
    if (problem.status !== 404) throw problem;
  });
}

/** Gives the job once it has succeeded. A job outlives a restart, so this waits one out. */
export async function followJob(id, signal, onupdate) {
  for (;;) {
    const job = await request("GET", jobUrl(id), { signal }).catch((problem) => {
      if (TEMPORARY_STATUSES.includes(problem.status)) return null;
      throw problem;
    });
    if (job?.state === "succeeded") return job;
    if (job?.error) throw new Problem(job.error.title, job.error.detail, job.error.status);
    onupdate(job);
    await new Promise((wake) => setTimeout(wake, job ? POLL_MILLISECONDS : RETRY_MILLISECONDS));
  }
}

export function fetchDetails(job, signal) {
  return request("GET", artifactUrls(job)["details.json"], { signal });
}

export function artifactUrls(job) {
  const url = (name) => `${jobUrl(job.id)}/artifacts/${encodeURIComponent(name)}`;
  return Object.fromEntries(Object.keys(job.artifacts).map((name) => [name, url(name)]));
}

export function archiveUrl(job) {
  return `${jobUrl(job.id)}/archive`;
}

function jobUrl(id) {
  return `jobs/${encodeURIComponent(id)}`;
}

/** By XMLHttpRequest, because fetch cannot tell how much of a body it has sent. */
function request(method, url, { body, signal, onprogress }) {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const http = new XMLHttpRequest();
    const abort = () => http.abort();
    http.open(method, url);
    http.responseType = "json";
    http.setRequestHeader("Prefer", "respond-async");
    http.upload.onprogress = (event) => onprogress?.(event.loaded / event.total);
    http.onload = () => (http.status < 400 ? resolve(http.response) : reject(problemIn(http)));
    http.onerror = () => reject(new Problem(UNREACHABLE, "Check that it is still running.", 0));
    http.onabort = () => reject(signal.reason);
    http.onloadend = () => signal?.removeEventListener("abort", abort);
    signal?.addEventListener("abort", abort);
    http.send(body);
  });
}

/** A proxy's answer is not one of the service's problems. */
function problemIn({ response, status, statusText }) {
  const title = response?.title ?? "The request failed";
  return new Problem(title, response?.detail ?? `HTTP ${status} ${statusText}`, status);
}
