# Any image with Rust 1.100 or later, a C compiler, a static libc and CA certificates.
ARG BUILDER=docker.io/library/rust:1.100-bookworm

# The release workflow replaces this stage with a folder that holds the binary it has built.
FROM ${BUILDER} AS build
WORKDIR /src
COPY . .
# Naming the target keeps +crt-static away from procedural macros, which cannot be static.
# Builds for several architectures share the cache, so it may hold more than one binary.
RUN --mount=type=cache,target=/src/target \
    RUSTFLAGS="-C target-feature=+crt-static" \
    cargo build --release --locked --target host-tuple --package sidecar-hpa \
    && mkdir /out \
    && cp "target/$(rustc --print host-tuple)/release/sidecar-hpa" /etc/ssl/certs/ca-certificates.crt /out/

FROM scratch
LABEL org.opencontainers.image.title="sidecar-hpa" \
      org.opencontainers.image.description="Keeps Kubernetes CPU autoscaling right for pods with sidecars" \
      org.opencontainers.image.licenses="Apache-2.0"
# The roots verify a Prometheus that has a public certificate.
COPY --from=build /out/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/sidecar-hpa /src/LICENSE /
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["/sidecar-hpa"]
CMD ["run", "--listen=0.0.0.0:8080"]
