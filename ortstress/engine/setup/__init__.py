"""What is done on one thread before any stress: choosing inputs, and learning which answers are right."""
