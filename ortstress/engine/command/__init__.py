"""`ortstress exec`: turns a trial into a run of a command, and that run into a history."""
