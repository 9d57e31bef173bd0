ARG BUILDER_IMAGE=rust:1.95-bookworm
ARG BASE_IMAGE=debian:bookworm-slim

FROM ${BUILDER_IMAGE} AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked && mkdir /empty

FROM ${BASE_IMAGE}
COPY --from=build /source/target/release/fitgrad /usr/local/bin/fitgrad
# A new volume takes its owner from the folder that it is mounted on.
COPY --from=build --chown=10001:10001 /empty /data
COPY --from=build --chown=10001:10001 /empty /join
USER 10001:10001
WORKDIR /data
ENTRYPOINT ["/usr/local/bin/fitgrad"]
