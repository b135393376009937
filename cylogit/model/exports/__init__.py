"""Printers of a model's program: as C, SQL, a polars expression and ONNX."""
