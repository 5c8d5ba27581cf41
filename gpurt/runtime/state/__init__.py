"""The state that a session passes from call to call."""
