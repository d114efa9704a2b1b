"""Objects of the package as one netCDF file: a JSON description, and the arrays that it names."""
