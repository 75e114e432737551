"""Files and hub datasets, as rows."""
