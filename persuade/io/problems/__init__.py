"""Problems in TOML."""
