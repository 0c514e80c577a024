"""Connections, transactions, upserts and schema upgrades, on SQLite and PostgreSQL."""
