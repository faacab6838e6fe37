"""PostgreSQL, the authority on every file, run, record and job."""
