# Builds for whichever platform is asked for. Both stages are one Debian release, so their glibc matches.
FROM rust:1.95-trixie AS build
# Debian keeps only a package's newest revision, so a pinned one would stop installing.
# hadolint ignore=DL3008
RUN apt-get update \
 && apt-get install -y --no-install-recommends busybox-static \
 && rm -rf /var/lib/apt/lists/*
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry,sharing=locked \
    cargo build --release --locked --package catalog-sync \
 && deploy/image/assemble target/release/catalog-sync /usr/bin/busybox /image/bin

FROM gcr.io/distroless/cc-debian13:nonroot
LABEL org.opencontainers.image.title="catalog-sync" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /image/bin/ /bin/
COPY --from=build /usr/share/doc/busybox-static/copyright /usr/share/doc/busybox/
COPY LICENSE /usr/share/doc/catalog-sync/
# The user that consul-k8s's chart asks for. Any other works too.
USER 100:1000
WORKDIR /
EXPOSE 8080 20300
ENTRYPOINT ["catalog-sync"]
CMD ["sync-catalog"]
