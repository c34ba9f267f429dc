"""`satura.InferenceSession`. On a hit in its cache, nothing here imports the compiler."""

import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
