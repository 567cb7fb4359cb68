"""Plain data that crosses between the supervisor and its workers. Only the standard library and numpy."""
