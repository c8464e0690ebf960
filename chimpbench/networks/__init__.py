"""Networks, encoders, front ends and heads, as plain torch modules.

A checkpoint may name any class in `__all__`, so none of them may download or read a file when it is rebuilt.
"""

from chimpbench.networks.audio import AudioEncoder, BaseAudioEncoder, LogMel
from chimpbench.networks.base import Configurable, Network
from chimpbench.networks.behaviour import BehaviourNetwork
from chimpbench.networks.calls import CallNetwork
from chimpbench.networks.detector import Detector
from chimpbench.networks.encoder import Encoder
from chimpbench.networks.front_ends import FrontEnd, SpectrogramFrontEnd, WaveformFrontEnd
from chimpbench.networks.fusion import AttentionFusion, ConcatFusion, Fusion, GatedFusion, ScoreAverageFusion
from chimpbench.networks.mask_rcnn import MaskRcnn
from chimpbench.networks.necks import PanNeck
from chimpbench.networks.pretrained.audio_encoders import (
    FineTunedAudioEncoder,
    FrozenAudioEncoder,
    StoredAudioEncoder,
)
from chimpbench.networks.pretrained.audio_transformers import AstBackbone, Wav2Vec2Backbone, WhisperBackbone
from chimpbench.networks.pretrained.base import AudioBackbone, VideoBackbone
from chimpbench.networks.pretrained.front_end import BackboneFrontEnd
from chimpbench.networks.pretrained.graphs import OnnxBackbone, TfliteBackbone
from chimpbench.networks.pretrained.spectrogram import SpectrogramBackbone
from chimpbench.networks.pretrained.stored_embeddings import StoredEmbeddings
from chimpbench.networks.pretrained.video_transformers import VideoMaeBackbone, VJepa2Backbone
from chimpbench.networks.pretrained.visual_encoders import (
    ImageEncoder,
    PretrainedVideoEncoder,
    StoredVisualEncoder,
)
from chimpbench.networks.sequence_models import AutoregressiveLstm, Lstm, Transformer
from chimpbench.networks.ssd import Ssd
from chimpbench.networks.visual import BaseVisualEncoder, VisualEncoder
from chimpbench.networks.wav2vec2 import Wav2Vec2FrontEnd
from chimpbench.networks.yolo import Yolo
from chimpbench.networks.yolo_heads import AnchorFreeHead, AnchorHead, YoloHead

__all__ = [
    "AnchorFreeHead",
    "AnchorHead",
    "AstBackbone",
    "AttentionFusion",
    "AudioBackbone",
    "AudioEncoder",
    "AutoregressiveLstm",
    "BackboneFrontEnd",
    "BaseAudioEncoder",
    "BaseVisualEncoder",
    "BehaviourNetwork",
    "CallNetwork",
    "ConcatFusion",
    "Configurable",
    "Detector",
    "Encoder",
    "FineTunedAudioEncoder",
    "FrontEnd",
    "FrozenAudioEncoder",
    "Fusion",
    "GatedFusion",
    "ImageEncoder",
    "LogMel",
    "Lstm",
    "MaskRcnn",
    "Network",
    "OnnxBackbone",
    "PanNeck",
    "PretrainedVideoEncoder",
    "ScoreAverageFusion",
    "SpectrogramBackbone",
    "SpectrogramFrontEnd",
    "Ssd",
    "StoredAudioEncoder",
    "StoredEmbeddings",
    "StoredVisualEncoder",
    "TfliteBackbone",
    "Transformer",
    "VJepa2Backbone",
    "VideoBackbone",
    "VideoMaeBackbone",
    "VisualEncoder",
    "Wav2Vec2Backbone",
    "Wav2Vec2FrontEnd",
    "WaveformFrontEnd",
    "WhisperBackbone",
    "Yolo",
    "YoloHead",
]
