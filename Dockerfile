ARG BUILD_IMAGE=docker.io/library/rust:1.100-bookworm
ARG RUNTIME_IMAGE=scratch

FROM ${BUILD_IMAGE} AS build
WORKDIR /build
COPY Cargo.toml Cargo.lock ./
COPY .cargo/static.toml .cargo/
COPY src src
# Cargo wants the test targets that its manifest names to exist.
COPY tests/chaos.rs tests/
COPY tests/support/clock_shim.rs tests/support/
RUN cargo build --release --locked --config .cargo/static.toml \
 && cp "${CARGO_TARGET_DIR:-target}/$(rustc --print host-tuple)/release/tenure" /tenure

FROM ${RUNTIME_IMAGE}
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /tenure /usr/local/bin/tenure
LABEL org.opencontainers.image.title="Tenure" org.opencontainers.image.licenses="Apache-2.0"
ENV PATH=/usr/local/bin
USER 65532:65532
EXPOSE 4041
ENTRYPOINT ["tenure"]
CMD ["agent"]
