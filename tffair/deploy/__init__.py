"""The server, the monitor and the export formats."""
