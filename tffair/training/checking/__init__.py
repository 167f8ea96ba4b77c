"""`tffair check`: tiny runs that show whether training works on a user's own devices."""
