"""Takes labelled faces through a model to an audit's report."""
