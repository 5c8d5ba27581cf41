"""What only an exported package runs: its predictor, its weights file, and its segments of launches."""
