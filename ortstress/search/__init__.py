"""Which trial next. Each strategy is a generator: it yields a trial and is sent the outcome."""
