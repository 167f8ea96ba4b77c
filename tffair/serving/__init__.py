"""Writing encoders as SavedModels, and loading them to embed images."""
