"""Helpers shared by the tests: reference cases, exact answers and generated data."""
