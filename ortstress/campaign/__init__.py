"""A whole run, replay or bisection: many trials, their findings, and the events that listeners hear."""
