"""Reads engines through a Prometheus server that scrapes them."""
