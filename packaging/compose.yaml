# A coordinator and two nodes on one machine:
#   docker compose -f packaging/compose.yaml up -d
#   docker compose -f packaging/compose.yaml exec coordinator garua nodes
name: garua

x-image: &image
  image: garua
  pull_policy: never

x-node: &node
  <<: *image
  restart: unless-stopped
  # A node drains for up to 25 s.
  stop_grace_period: 40s
  depends_on:
    token:
      condition: service_completed_successfully
  environment:
    GARUA_JOIN: coordinator:7400
    GARUA_TOKEN_FILE: /etc/garua/join.token
    GARUA_ALLOW_PATH: /srv/garua

services:
  coordinator:
    <<: *image
    build:
      context: ..
    command: coordinator --listen 0.0.0.0:7400 --api 0.0.0.0:7401
    restart: unless-stopped
    environment:
      GARUA_DIR: /var/lib/garua
    ports:
      - 7400:7400/udp
      - 127.0.0.1:7401:7401
    volumes:
      - coordinator:/var/lib/garua
    healthcheck:
      test: [CMD, garua, nodes]
      interval: 5s

  # The nodes get the join token, and none of the coordinator's other secrets.
  token:
    <<: *image
    entrypoint: [cp, /var/lib/garua/join.token, /etc/garua/join.token]
    depends_on:
      coordinator:
        condition: service_healthy
    volumes:
      - coordinator:/var/lib/garua:ro
      - token:/etc/garua

  cloud:
    <<: *node
    command: node --name cloud --site cloud --listen 0.0.0.0:7400
    volumes:
      - cloud:/var/lib/garua
      - cloud-files:/srv/garua
      - token:/etc/garua:ro

  shop:
    <<: *node
    command: node --name shop --site shop
    volumes:
      - shop:/var/lib/garua
      - shop-files:/srv/garua
      - token:/etc/garua:ro

volumes:
  coordinator:
  token:
  cloud:
  cloud-files:
  shop:
  shop-files:
