"""May this request start, and from which mapping?

Each function is given what the engine has read. It raises the refusal, or
returns the mapping that the planner is to start from. Nothing has been changed
by then.
"""
