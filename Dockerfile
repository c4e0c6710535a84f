FROM rust:1.94-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --bin garua

FROM debian:bookworm-slim
# Cameras need `--build-arg PACKAGES=ffmpeg`.
ARG PACKAGES=""
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libssl3 $PACKAGES \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --system --user-group --home-dir /var/lib/garua garua \
    && install -d -o garua -g garua -m 0750 /var/lib/garua /srv/garua /etc/garua
COPY --from=build /source/target/release/garua /usr/local/bin/garua
USER garua
ENV GARUA_DATA=/var/lib/garua
VOLUME /var/lib/garua
EXPOSE 7400/udp 7401
ENTRYPOINT ["garua"]
