"""Cases that differ in stake or group, or have more than two outcomes, and their answers."""
