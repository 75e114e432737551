"""A row's fields, as traces."""
