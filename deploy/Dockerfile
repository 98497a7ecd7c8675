# From the repository's root: docker build -f deploy/Dockerfile -t IMAGE .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --package lbaddr-cli

FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/target/release/lbaddr /usr/local/bin/
USER 65532:65532
ENTRYPOINT ["lbaddr"]
CMD ["controller", "--listen=0.0.0.0:8080"]
