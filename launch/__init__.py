"""The commands. Each module turns flags into one library call."""

import os

# TensorFlow reads this on import. Set it to 0 to see TensorFlow's own log.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
