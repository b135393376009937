"""Stage 4: a Design and an Outcome make a Sample. This stage also drives the other three."""
