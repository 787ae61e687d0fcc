# docker build .                      everything
# docker build --target serving .     only what serves a fitted router with no local language model

FROM python:3.11-slim AS base

# For `triage serve` on its own, which then keeps its queues in a private Redis.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends redis-server \
    && rm -rf /var/lib/apt/lists/*

RUN useradd --create-home --uid 1000 triage && install --directory --owner triage /data
WORKDIR /data
ENV PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1
ENV HF_HOME=/data/cache/models TRIAGE_CACHE_DIR=/data/cache/triage TRIAGE_HOST=0.0.0.0

EXPOSE 8000
CMD ["triage", "serve", "router"]


FROM base AS serving

COPY requirements/serving.txt /src/requirements/
RUN pip install --no-compile --requirement /src/requirements/serving.txt
COPY . /src
RUN pip install --no-deps /src
USER triage


FROM base AS full

# The usual torch carries several GB of CUDA. For a small image, give the index of PyTorch's CPU builds.
ARG TORCH_INDEX=""
RUN pip install ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} torch==2.13.0

COPY . /src
RUN pip install /src
USER triage
