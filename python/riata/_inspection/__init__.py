"""Functions of a fitted model or pipeline: degrees of freedom and stability selection."""
