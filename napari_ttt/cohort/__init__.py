"""Running a command over many slides."""
