"""Columns of numbers and what is made from them: pooling, quadrature and summaries."""
