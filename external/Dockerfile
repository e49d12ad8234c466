# RAGEN with vLLM and Ray's job server. From the repository's root:
#   docker build -f external/Dockerfile -t REGISTRY/ragen:TAG .
# PyTorch's wheels bring CUDA's libraries, so a host needs only NVIDIA's driver and container toolkit.
FROM python:3.11-slim-bookworm

# Triton compiles kernels at run time, KubeRay's probes call wget, and a model's code runs in bubblewrap.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends bubblewrap build-essential wget \
    && rm -rf /var/lib/apt/lists/*

ARG EXTRAS=vllm,math,api
COPY pyproject.toml setup.py README.md LICENSE /opt/ragen/
COPY config /opt/ragen/config
COPY ragen /opt/ragen/ragen
RUN pip install --no-cache-dir uv \
    && uv pip install --system --no-cache --compile-bytecode "/opt/ragen[${EXTRAS}]" "ray[default]"

ENV RAY_USAGE_STATS_ENABLED=0 VLLM_NO_USAGE_STATS=1 NVIDIA_DRIVER_CAPABILITIES=compute,utility
WORKDIR /work
