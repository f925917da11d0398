"""What the methods for a binary outcome share: units, columns, prices and the dual bound."""
