"""Alembic migration scripts, which `Database.migrate` runs."""
