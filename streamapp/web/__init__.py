"""The dashboard, the API, and the figures for monitoring."""
