"""The console, the log, report files and cases: each one a listener to the engine."""
