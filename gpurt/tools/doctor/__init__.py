"""Tries each part of the installation for real, and says what would fix it."""
