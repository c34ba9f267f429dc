"""The Prometheus metrics of this process."""

from __future__ import annotations

from prometheus_client import Counter, Gauge, Histogram

_SECONDS = (0.01, 0.05, 0.25, 1, 2.5, 5, 10, 30, 60, 180, 600)

REQUESTS = Counter("satura_http_requests", "HTTP requests", ["method", "route", "status"])
REQUEST_SECONDS = Histogram(
    "satura_http_request_seconds", "Time to answer a request", ["route"], buckets=_SECONDS
)
SUBMISSIONS = Counter(
    "satura_submissions", "Accepted requests to optimize: new, shared or cached", ["outcome"]
)
JOBS = Counter("satura_jobs", "Runs of jobs that ended in this process", ["outcome"])
JOB_SECONDS = Histogram("satura_job_seconds", "Time of a job's run", buckets=_SECONDS)
JOBS_RETRIED = Counter("satura_jobs_retried", "Jobs queued again after their worker was lost")
JOBS_EVICTED = Counter("satura_jobs_evicted", "Finished jobs removed for their age or size")
JOBS_DAMAGED = Counter("satura_jobs_damaged", "Jobs whose stored files were found damaged")
JOBS_PENDING = Gauge("satura_jobs_pending", "Unfinished jobs in the store", ["state"])
STORE_BYTES = Gauge("satura_store_bytes", "Size of the stored results at the last sweep")
SESSIONS = Gauge("satura_sessions", "Results that are loaded for inference")
