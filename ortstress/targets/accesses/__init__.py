"""What the lines of one run really read and changed: to name what a race is about, and to find who holds state."""
