"""The two-step linear program, solved by column generation on an adaptively pooled prior.

`search` is the loop. It solves the `program`, and `pricing` turns the duals into a bound and new
columns, which `refinement` adds. On a density `polishing` makes the result exact. Then its signals
get their cases from `windows`, and `answer` builds the solution.
"""
