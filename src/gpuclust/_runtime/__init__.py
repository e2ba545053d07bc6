"""Arrays, devices, settings, threads and memory. Nothing here is about clustering."""
