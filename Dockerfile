# Any Debian-like image with Python 3.11 or newer and its venv module will do.
ARG BASE=python:3.12-slim

FROM ${BASE} AS build
RUN python3 -m venv /opt/satura
COPY . /source
RUN /opt/satura/bin/pip install --no-cache-dir --constraint /source/constraints.txt "/source[cluster]"

FROM ${BASE}
RUN useradd --uid 10001 --user-group --create-home satura \
    && install --directory --owner satura --group satura /store /rules
COPY --from=build /opt/satura /opt/satura

ENV PATH=/opt/satura/bin:/usr/local/bin:/usr/bin:/bin \
    SATURA_HOST=0.0.0.0 \
    SATURA_PORT=8000 \
    SATURA_STORE_URL=/store \
    SATURA_RULES_DIR=/rules
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
WORKDIR /home/satura
VOLUME ["/store", "/rules"]
EXPOSE 8000

HEALTHCHECK --interval=15s --timeout=5s --start-period=30s CMD ["python3", "-c", \
    "import http.client, os; \
    port = os.environ['SATURA_PORT']; \
    service = http.client.HTTPConnection('127.0.0.1', int(port) if port.isdigit() else 8000); \
    service.request('GET', '/healthz'); \
    raise SystemExit(service.getresponse().status != 200)"]

ENTRYPOINT ["satura"]
CMD ["serve"]
