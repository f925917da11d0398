"""The two-step linear program, its adaptive discretizer, and the direct method."""
