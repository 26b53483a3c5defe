"""The regression suite, for a cloud of your own.

pytest --pyargs computevol.conformance --computevol-config FILE
"""
