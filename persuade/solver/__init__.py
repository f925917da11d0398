"""From a compiled problem to its optimum.

Read `driver` first. It runs any method that has the interface in `method`, and each method has a
subfolder. `two_step` is the default, and `two_step.program` is the paper's linear program.
"""
