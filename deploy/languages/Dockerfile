# An image for runners, with the toolchains of all twenty languages. From the repository's root:
#   docker build --file deploy/languages/Dockerfile --tag registry.example/tidepool-languages:1 .
# Push it, put its name into environment.yaml, and run `tidepool env apply deploy/languages/environment.yaml`.
FROM mambaorg/micromamba:2 AS micromamba

FROM debian:bookworm-slim
RUN --mount=from=micromamba,source=/bin/micromamba,target=/usr/local/bin/micromamba \
    --mount=source=tests/languages/install.sh,target=/tmp/install.sh \
    apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates make \
    && bash /tmp/install.sh \
    && rm -rf /var/lib/apt/lists/* /root/.npm /root/.cache /root/.local /root/.conda /root/.mamba \
    && useradd --create-home --uid 1000 user \
    && install -d -m 1777 /workspace
ENV LANG=C.UTF-8
WORKDIR /workspace
