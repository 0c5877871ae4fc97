FROM rust:1.100-trixie AS build
ARG PROFILE=release
ARG ROOT=/out
WORKDIR /source
COPY . .
RUN cargo install --locked --path crates/cli --profile "$PROFILE" --root "$ROOT"

FROM debian:trixie-slim
RUN apt-get update \
 && apt-get install --yes --no-install-recommends ca-certificates libssl3t64 \
 && rm -rf /var/lib/apt/lists/*
COPY --from=build /out/bin/unstale /usr/local/bin/
# A number, so that Kubernetes can tell that it is not root.
USER 65534:65534
ENTRYPOINT ["unstale"]
