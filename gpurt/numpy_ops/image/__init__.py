"""Ops on images: sliding windows, resampling and boxes."""
