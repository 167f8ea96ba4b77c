"""The index of images, its splits and protocols, synthetic faces, and the readers of users' files."""
