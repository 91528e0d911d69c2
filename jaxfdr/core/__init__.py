"""What every layer shares: specs, checks, errors, metrics and results."""
