"""Each backend turns a graph into a plan."""
