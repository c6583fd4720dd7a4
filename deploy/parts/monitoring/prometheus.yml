global:
  scrape_interval: 10s
  evaluation_interval: 10s
rule_files: [rules/alerts.yml]
scrape_configs:
  - job_name: tenuto
    static_configs:
      - targets: ["tenuto:8000"]
