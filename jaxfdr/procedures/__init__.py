"""Multiple-testing procedures. Each is defined once here, and every engine uses that definition."""
