"""The supervisor: runtimes, workers, the watchdog, and the course of a run. ORT never loads here."""
