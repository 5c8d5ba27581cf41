"""What runs kernel launches, with no knowledge of graphs or plans. Exported packages run on a copy of it."""
