"""One module for each library. Its ``prepare_call(case, inputs, options, tol)`` returns a ``TimedCall``."""
