"""Error counts, their variance, and intervals for rates and their differences."""
