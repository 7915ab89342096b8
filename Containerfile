# `npm run image` builds this. Both bases are arguments, for mirrors and for machines that can pull no image.
ARG NODE_IMAGE=node:24-bookworm-slim
# The first Debian with a llama.cpp that has the RPC backend, which a split over nodes needs.
ARG BASE_IMAGE=debian:forky-slim

FROM ${NODE_IMAGE} AS build
WORKDIR /build
COPY package.json package-lock.json ./
RUN npm ci --loglevel=error
COPY tsconfig.json LICENSE ./
COPY src src
# /opt/berth needs only glibc 2.28 and libstdc++, so that the chart can copy it into any engine's image.
RUN npm run -s build && npm prune --omit=dev --loglevel=error \
  && find node_modules -type f \( -name '*.map' -o -name '*.ts' -o -name '*.mts' -o -name '*.cts' \) -delete \
  && mkdir -p /opt/berth/bin \
  && mv dist node_modules package.json LICENSE /opt/berth/ \
  && cp "$(command -v node)" /opt/berth/bin/node \
  && ln -s ../dist/berth.js /opt/berth/bin/berth

FROM ${BASE_IMAGE}
# For AMD and Intel cards. Empty makes a smaller image for CPUs; libggml0-backend-hip adds ROCm.
ARG GPU_PACKAGES="libggml0-backend-vulkan mesa-vulkan-drivers"
# Debian ships ggml-rpc-server with llama.cpp's tests.
RUN apt-get update -qq \
  && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
    llama.cpp-tools llama.cpp-tools-extra llama.cpp-tests libggml0-backend-rpc ${GPU_PACKAGES} >/dev/null \
  && ln -s /usr/libexec/*/llama/bin/ggml-rpc-server /usr/bin/ \
  && apt-get clean && rm -rf /var/lib/apt/lists/*
COPY --from=build /opt/berth /opt/berth
ENV PATH=/opt/berth/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
USER 48420:48420
ENTRYPOINT ["berth"]
