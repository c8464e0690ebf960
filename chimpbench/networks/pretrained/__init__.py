"""Foundation models as backbones: their shared contract, each source, and the encoders that use them."""

from chimpbench.networks.pretrained.selection import load_audio_backbone, load_video_backbone

__all__ = ["load_audio_backbone", "load_video_backbone"]
