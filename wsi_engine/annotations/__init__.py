"""Reading what people drew, and what its classes mean."""
