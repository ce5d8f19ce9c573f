"""Every feature through every interface, beside the plain way to do the same in PySpark."""
