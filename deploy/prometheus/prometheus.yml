# Beside this file: alerts.yml, and warpwatch.token with a viewer's token.
rule_files:
  - alerts.yml

scrape_configs:
  - job_name: warpwatch
    scrape_interval: 1m
    # scheme: https
    authorization:
      credentials_file: warpwatch.token
    # Servers that share a database give the same figures, so name only one, or their load balancer.
    static_configs:
      - targets: ["127.0.0.1:8642"]
