"""Where a call's time goes, and how near each step comes to the machine's limits."""
