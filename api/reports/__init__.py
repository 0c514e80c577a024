"""Turns the store's rows into the answers that routes and pages give."""
