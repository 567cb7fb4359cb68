"""Graph capture and replay: one lane, over a small device interface."""
