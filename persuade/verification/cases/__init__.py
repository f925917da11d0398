"""The recount of a solution for `Cases`, and the checks that need no certificate."""
