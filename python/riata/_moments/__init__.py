"""`Moments`, the sufficient statistics of squared loss, and their accumulation over streams and Dask."""
