global:
  scrape_interval: 5s
  evaluation_interval: 15s
rule_files: [rules.yml]
alerting:
  alertmanagers:
    - static_configs: [{targets: ["alertmanager:9093"]}]
scrape_configs:
  - job_name: streamd
    static_configs: [{targets: ["streamd:8700"]}]
