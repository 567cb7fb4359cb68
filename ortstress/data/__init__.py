"""Plain data that crosses between the supervisor and its workers. Standard library only."""
