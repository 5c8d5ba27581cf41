"""What ops' attributes mean for their axes. Shape rules and launchers share it."""
