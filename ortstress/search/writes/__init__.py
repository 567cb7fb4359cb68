"""The parts of the audit strategy: what to audit, what to make of it, and the trials that race it."""
