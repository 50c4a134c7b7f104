"""Adapters for training frameworks. Each file imports its framework, and is imported when used."""
