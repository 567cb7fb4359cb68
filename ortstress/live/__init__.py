"""The structured log, and listeners that come and go while a run is under way."""
