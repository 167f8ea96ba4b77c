"""An encoder with a remedy: its run folder, its exports, and opening either."""
