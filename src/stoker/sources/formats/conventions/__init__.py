"""What stored numbers mean by the conventions of CF, xarray and AnnData, and how files are joined.

A format implements `nodes.py`. It then has its `arguments.py` checked, and gets its fields from
`fields.py` and its columns from `columns.py`.
"""
