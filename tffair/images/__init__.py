"""From files to aligned faces: decoding, detection, alignment and the guards."""
