"""Images as pixels, through Pillow: reading, finding a face, and aligning it."""
