# Build from the checkout's root. The targets are emowatch (the default), triton and triton-gpu.

FROM python:3.11.14-slim-bookworm AS base
RUN useradd --uid 10001 --user-group --no-create-home emowatch
ENV PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1


# The Triton build that the tests use, with emowatch and numpy 1 in its own Python environment. x86-64 only.
FROM base AS triton
WORKDIR /opt/emowatch
COPY .ci/install-triton .ci/
RUN bash .ci/install-triton
COPY stream stream
COPY model_repo/emowatch /models/emowatch
RUN chmod -R a+rX stream /models
USER 10001:10001
EXPOSE 8000 8001 8002
ENTRYPOINT ["/opt/emowatch/.servers/triton/tritonserver"]
CMD ["--model-repository=/models"]


# CUDA 13 and cuDNN are installed as wheels, and the container runtime provides the driver.
FROM triton AS triton-gpu
USER root
RUN venv=/opt/emowatch/.servers/triton/venv \
    && $venv/bin/pip uninstall -y onnxruntime \
    && $venv/bin/pip install 'numpy<2' onnx 'onnxruntime-gpu[cuda,cudnn]==1.32.0'
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001:10001
CMD ["--model-repository=/models", "--model-config-name=gpu"]


# The full image has a compiler, for a dependency that has no wheel for this platform.
FROM python:3.11.14-bookworm AS installed
COPY . /checkout
RUN python -m venv /opt/venv \
    && /opt/venv/bin/pip install --no-cache-dir '/checkout[avro]' \
    && chmod -R a+rX /opt/venv


FROM base AS emowatch
COPY --from=installed /opt/venv /opt/venv
RUN install -d -o emowatch -g emowatch /data
# EMOWATCH_DATA_DIR is left unset: otherwise a worker without EMOWATCH_REDIS would start on SQLite.
ENV PATH=/opt/venv/bin:$PATH XDG_DATA_HOME=/data
USER 10001:10001
EXPOSE 6066 8000
ENTRYPOINT ["emowatch"]
CMD ["serve", "--host=0.0.0.0"]
