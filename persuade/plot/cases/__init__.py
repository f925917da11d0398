"""What `rule`, `reliability` and `miscalibration` draw for `Cases`."""
