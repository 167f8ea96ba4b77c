"""From files to batches: the index, its readers, splits, the sampler and the pipeline."""
