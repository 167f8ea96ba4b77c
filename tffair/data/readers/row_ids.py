from tffair.data.readers.saved_embeddings import refuse_other_order  # noqa: F401
