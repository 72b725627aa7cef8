"""Process-level services: thread and memory limits, progress bars, warnings and pickle names."""
