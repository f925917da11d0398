"""The two-step linear program, solved by column generation on an adaptively pooled prior.

`search` is the loop. It solves the `program`, and `pricing` turns the duals into a bound and new
columns, which `refinement` adds. The result is an `assignment`. On a density `polishing` makes it
exact. Then its signals get their cases from `windows`, and `answer` builds the solution.
"""
