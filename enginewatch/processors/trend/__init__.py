"""Flight-to-flight trends. A track is one aircraft's state in one flight phase."""
