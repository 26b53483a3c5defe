"""The suites of tools/bench. Each ``run(scale)`` returns a table's rows."""
