"""The parts of the search of the user's code: its programs, the directed schedules, and all the others."""
