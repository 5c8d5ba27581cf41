"""What exported packages run on. Export copies from here as it does from the ops."""
