"""Each module has `run(folder)`, which measures, prints, and may write under `folder`."""
