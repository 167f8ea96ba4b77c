"""Tables and their cells: the formats of files, headers, numbers, dates and times."""
