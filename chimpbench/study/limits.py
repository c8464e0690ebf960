"""Size limits of a study, which bound the time and memory that a command can need."""

# 116 days: longer than any continuous recording, and shorter than any Unix time since April 1970.
MAX_TIME_SECONDS = 10_000_000
TIME_LIMIT_MESSAGE = (
    f"above the limit of {MAX_TIME_SECONDS:,} s. Use seconds from the start of the recording, "
    "not milliseconds or a Unix time"
)
