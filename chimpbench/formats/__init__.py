"""Import and export of other programs' annotation formats. `registry` lists the formats."""
