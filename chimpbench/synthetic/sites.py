"""The two sites: their lighting, colours, microphones and individuals."""

from dataclasses import dataclass
from typing import NamedTuple

Colour = tuple[int, int, int]

MIN_ADULT_AGE_YEARS = 12


class Individual(NamedTuple):
    """One ape, whose appearance and voice are the same in every recording.

    Attributes:
        fur_shade: 0 for black fur to 1 for brown.
        pitch_factor: A factor on the pitch of calls.
    """

    code: str
    sex: str
    birth_year: int
    fur_shade: float
    pitch_factor: float

    def get_age(self, year: int) -> str:
        return "adult" if year - self.birth_year >= MIN_ADULT_AGE_YEARS else "juvenile"


@dataclass(frozen=True)
class Site:
    """A location with a fixed camera.

    Attributes:
        light: Factors on red, green and blue.
        passband_hz: The microphone's frequency range.
        noise_rms: The microphone's self-noise, relative to full scale.
        insect_hz: The centre frequency of the insect chorus.
        reverb_seconds: The time in which reverberation decays to 1/e.
    """

    name: str
    light: tuple[float, float, float]
    soil: Colour
    leaves: Colour
    bark: Colour
    passband_hz: tuple[float, float]
    noise_rms: float
    insect_hz: float
    reverb_seconds: float
    community: tuple[Individual, ...]


SITES = (
    Site(
        name="clearing",
        light=(1.06, 1.02, 0.92),
        soil=(190, 146, 98),
        leaves=(92, 138, 58),
        bark=(168, 146, 112),
        passband_hz=(45, 7500),
        noise_rms=0.001,
        insect_hz=5600,
        reverb_seconds=0.03,
        community=(
            Individual("C01", "male", 1980, 0.1, 0.90),
            Individual("C02", "male", 1989, 0.6, 0.97),
            Individual("C03", "female", 1978, 0.9, 1.06),
            Individual("C04", "female", 1987, 0.3, 1.12),
            Individual("C05", "male", 1998, 0.0, 1.03),
            Individual("C06", "female", 2002, 0.5, 1.18),
        ),
    ),
    Site(
        name="ridge",
        light=(0.85, 0.92, 0.97),
        soil=(156, 146, 108),
        leaves=(66, 124, 84),
        bark=(158, 154, 138),
        passband_hz=(110, 5000),
        noise_rms=0.004,
        insect_hz=4100,
        reverb_seconds=0.06,
        community=(
            Individual("R01", "male", 1983, 0.8, 0.88),
            Individual("R02", "male", 1990, 0.2, 1.00),
            Individual("R03", "female", 1981, 0.0, 1.08),
            Individual("R04", "female", 1988, 0.7, 1.10),
            Individual("R05", "female", 1999, 0.4, 1.15),
            Individual("R06", "male", 2002, 1.0, 1.05),
        ),
    ),
)
