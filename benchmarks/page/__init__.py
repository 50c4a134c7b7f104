"""Makes the figures of docs/speed.md, its chart and the README's headline from one run."""
