"""What serving needs apart from Ray: the protocol, batching and padding. Nothing here is public."""
