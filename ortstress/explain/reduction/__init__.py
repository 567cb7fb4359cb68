"""Model reduction: the fewest nodes that still fail, and a disguise for those of a private model."""
