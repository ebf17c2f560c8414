FROM python:3.11-slim-trixie AS build
WORKDIR /source
RUN python -m venv /opt/roost
# The pins come first, so that a change of code does not install them again.
COPY requirements.txt ./
RUN /opt/roost/bin/pip install --no-cache-dir --requirement requirements.txt
COPY pyproject.toml README.md ./
COPY migrations migrations
COPY integrations integrations
COPY app app
RUN /opt/roost/bin/pip install --no-cache-dir --no-deps .

FROM python:3.11-slim-trixie
# For `roost backup` and `roost restore`. This Debian's is version 17, like Compose's server.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends postgresql-client \
    && rm -rf /var/lib/apt/lists/*
RUN useradd --uid 10001 --create-home roost
COPY --from=build /opt/roost /opt/roost
# There is no Postgres server here. INSIDE_ROOST_IMAGE makes Roost ask for ROOST_DATABASE_URL.
ENV PATH=/opt/roost/bin:$PATH PYTHONUNBUFFERED=1 INSIDE_ROOST_IMAGE=1
USER 10001
WORKDIR /home/roost
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/healthz'); raise SystemExit(c.getresponse().status != 200)"]
CMD ["roost", "serve", "--host", "0.0.0.0"]
