from tffair.data.readers.grouping import AGE_GROUPS, Bands  # noqa: F401
