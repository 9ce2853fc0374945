"""Notification delivery: route selection, the outbox, its dispatcher, and a sender per kind of route."""
