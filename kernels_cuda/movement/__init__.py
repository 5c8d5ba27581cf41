"""Ops that only move elements: views, copies, gather, scatter and padding."""
