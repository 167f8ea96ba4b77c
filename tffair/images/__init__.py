"""From image files to aligned faces, by way of `faces.FaceReader`. A new guard goes into `guards.GUARDS`."""
