"""One function for each command. Each checks its flags and calls the library."""
