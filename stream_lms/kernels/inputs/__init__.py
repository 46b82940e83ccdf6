"""What a rule sees of a row: gaps filled, scales known, and faults held back."""
