"""The web pages and JSON API for maintenance control, served from the desk database."""
