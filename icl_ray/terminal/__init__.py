"""Progress and results as the terminal shows them."""
