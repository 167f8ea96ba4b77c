from tffair.data.splits import SubsetSettings, group_sizes, per_group, share_of_each_group, subset  # noqa: F401
