"""The search of `ortstress exec`: where to hold a thread of a command, and in which order to try those places."""
