"""The labels of images: identities, groups, ages, splits and landmarks."""
