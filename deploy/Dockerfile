# The server, for the Nomad and Kubernetes backends, and workers. From the repository's root:
#   docker build --file deploy/Dockerfile --tag tidepool .
# Build it for the architecture of the runners' nodes: the agent that it uploads has the server's.
FROM node:20-bookworm-slim AS console
WORKDIR /web
COPY web .
RUN npm ci --omit=dev && npm run build

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
COPY --from=console /web/dist web/dist
RUN BUILD_TIDEPOOL_CONSOLE=skip cargo build --release --locked

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates slirp4netns \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --system --uid 65532 --user-group --home-dir /var/lib/tidepool tidepool \
    && install -d -o tidepool -g tidepool -m 700 /var/lib/tidepool
COPY --from=build /source/target/release/tidepool /usr/local/bin/
COPY LICENSE* /usr/share/doc/tidepool/
USER 65532
ENV TIDEPOOL_LISTEN=0.0.0.0:7200 TIDEPOOL_DATA_DIR=/var/lib/tidepool
VOLUME /var/lib/tidepool
EXPOSE 7200
ENTRYPOINT ["tidepool"]
CMD ["serve"]
