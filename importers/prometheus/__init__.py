"""Imports exporters' history through Prometheus' query API. docs/importing.md gives the rules."""
