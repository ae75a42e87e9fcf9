"""`sweep`: reads a plan, and checks each cell of its matrix."""
