"""Side-by-side measurements. `make bench` runs the ones about speed."""
