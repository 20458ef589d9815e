"""From a beam at the sample to counts on the camera."""
