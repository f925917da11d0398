"""Files in and out. Import the module you need: those for tables load Arrow."""
