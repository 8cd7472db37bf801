"""What all pictures share: the figure, the colours and the marks."""
