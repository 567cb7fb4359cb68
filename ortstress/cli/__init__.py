"""Arguments, and the wiring from each command to the engine and its listeners."""
