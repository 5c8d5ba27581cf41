"""What a model holds and what would run each part of it, found without running anything."""
