"""What is judged. Each procedure is defined once here, and every engine uses that definition."""
