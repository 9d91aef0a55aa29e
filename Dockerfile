FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    cargo rustc --release --locked --package berth --bin berth -- -C target-feature=+crt-static \
    && cp target/release/berth /berth

FROM scratch
# The public certificate authorities, for a server whose own is not configured.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /berth /berth
USER 65532:65532
ENTRYPOINT ["/berth"]
