# The troupe program, for a user that is not root and a root that is read-only. It writes only under
# /cache. For a GPU, name NVIDIA's images instead, as docs/install.md shows.
ARG BUILD_IMAGE=debian:bookworm-slim
ARG RUN_IMAGE=debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
COPY . /source
RUN /source/scripts/package

FROM ${RUN_IMAGE}
RUN --mount=type=bind,from=build,source=/source/build/packages,target=/packages \
    apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends /packages/*.deb \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --home-dir /cache --shell /usr/sbin/nologin troupe \
    && install -d -o troupe -g troupe /cache

# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
ENV HF_HOME=/cache/huggingface CUDA_CACHE_PATH=/cache/cuda TMPDIR=/cache
VOLUME /cache
EXPOSE 8000
ENTRYPOINT ["troupe"]
CMD ["serve", "--host", "0.0.0.0"]
