"""What can be worked out from text alone: steps, final answers and equations."""
