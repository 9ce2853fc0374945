"""The desk's SQL database: schema, migrations, score history, alert cases and queries."""
