"""The Alembic environment, which runs in the transaction that `Database.migrate` has opened."""

from alembic import context

if hasattr(context, "config"):  # `config` is absent when the module is imported outside Alembic
    context.configure(connection=context.config.attributes["connection"], render_as_batch=True)
    context.run_migrations()
