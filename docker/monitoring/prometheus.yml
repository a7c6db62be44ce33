global:
  scrape_interval: 10s

# Gateways report for their workers, so they are the only targets.
scrape_configs:
  - job_name: antiphon
    authorization:
      credentials_file: /tmp/api-key # written from PROMETHEUS_API_KEY; see compose.yaml
    dns_sd_configs:
      - {names: [gateway], type: A, port: 8000, refresh_interval: 10s}
