"""Masks, boxes and key points, which follow the geometry of the image in their key."""
