"""The roles of the service's processes. This imports nothing, because --help lists them."""

ROLES = ("ingest", "relay", "process", "deliver", "status")
