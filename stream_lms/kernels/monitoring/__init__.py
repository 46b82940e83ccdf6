"""What a model can say about itself. Only `early_stop` lets any of it change a prediction."""
