"""The rates of every recording. Every time is a whole frame, so audio and video agree exactly."""

FPS = 25
SAMPLE_RATE = 16_000
SAMPLES_PER_FRAME = SAMPLE_RATE // FPS
