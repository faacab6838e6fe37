"""Shipped pipelines. They use the public API alone."""
