"""The commands. Each module turns flags into one library call."""
