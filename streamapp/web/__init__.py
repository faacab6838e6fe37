"""The dashboard, the API, and the server that they are on."""
