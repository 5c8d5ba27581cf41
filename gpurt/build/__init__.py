"""The only way from a source to a model that runs: settings, `lower`, the plan and its executor."""
