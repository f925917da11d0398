"""Which of several forecasters to believe: `compare`, and its result."""
