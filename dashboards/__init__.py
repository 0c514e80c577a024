"""Web pages and the Grafana dashboard."""
