"""Map-reduce and lazy prediction over the partitions of Dask collections."""
