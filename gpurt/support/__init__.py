"""What every layer may use: errors, specs, files and the environment."""
