"""Stage 2: the rows that count give an Outline of the terms, which is coded as a Schema."""
