"""Scenario files, models and inputs."""
