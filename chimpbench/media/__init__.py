"""Audio, video and image decoding on a common time axis, and the cache of decoded data."""
