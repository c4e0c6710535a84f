# Scrapes a Garua cluster. List every coordinator: one that stands by answers 503, and so is down to Prometheus.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: garua
    scheme: https
    authorization:
      # garua tokens create prometheus --role viewer > prometheus.token
      credentials_file: prometheus.token
    tls_config:
      # A copy of the coordinator's.
      ca_file: ca.pem
    static_configs:
      - targets: ["localhost:7401"]
