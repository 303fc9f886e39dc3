global:
  scrape_interval: 5s
scrape_configs:
  - job_name: outrider
    static_configs:
      - targets: ["outrider:7374"]
