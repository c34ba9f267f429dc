"""A job's life: `intake` accepts it, a queue hands it to a `runner`, the `janitor` clears up.

The store is the only truth. A queue's message is a mere hint to look at a job, and may be lost or
repeated: a runner starts only on a queued job whose lease it can take, and the janitor queues again
any unfinished job that is neither waiting nor leased. A broker may forget a lease, so a running job
is given up only when its runner has had time to take that again.
"""
