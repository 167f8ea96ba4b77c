"""Sets of images: manifests, folders, lists of paths, RecordIO and verification packs."""
