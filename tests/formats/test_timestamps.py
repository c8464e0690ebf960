import struct
from pathlib import Path

import av
import numpy as np
import pytest

import chimpbench
from chimpbench.errors import InputError, MediaError
from chimpbench.formats.metadata import read_recording_metadata
from chimpbench.media.wav_metadata import reject_unexpanded_recording

UTC_COMMENT = "Recorded at 18:00:00 10/05/2021 (UTC) by AudioMoth 0000000000000001 at medium gain."
TRIGGER_COMMENT = f"{UTC_COMMENT} Amplitude threshold was 5% with 0s minimum trigger duration."
SPLIT_COMMENT = "Split from 20210510_180000.WAV as file 2 of 5."
NOISE = np.random.default_rng(0).integers(-3000, 3000, 8000).astype("<i2").tobytes()
SILENCE_MARKER_BLOCK = struct.pack(
    "<256h", *(1 if 37_500 >> bit & 1 else -1 for bit in range(32)), *[0] * 224
)


def encode_chunk(chunk_id: bytes, contents: bytes) -> bytes:
    return chunk_id + struct.pack("<I", len(contents)) + contents + b"\0" * (len(contents) % 2)


def write_wav(path: Path, comment: str = "", samples: bytes = NOISE, **trailing_chunks: str) -> Path:
    chunks = [
        encode_chunk(b"fmt ", struct.pack("<HHIIHH", 1, 1, 8000, 16000, 2, 16)),
        encode_chunk(b"LIST", b"INFO" + encode_chunk(b"ICMT", comment.encode().ljust(384, b"\0"))),
        encode_chunk(b"data", samples),
        *(encode_chunk(name.encode(), text.encode()) for name, text in trailing_chunks.items()),
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encode_chunk(b"RIFF", b"WAVE" + b"".join(chunks)))
    return path


def read_start_time(path: Path, **options: str) -> str:
    return read_recording_metadata([path], timezone="Asia/Kuching", **options)[path]["recorded_at"]


def test_split_audiomoth_files_are_consecutive(import_harness):
    write_wav(import_harness.media / "20210510_180000.WAV", UTC_COMMENT)
    guano = "GUANO|Version:1.0\nTimestamp:2021-05-10T18:01:00Z\n"
    write_wav(import_harness.media / "20210510_180100.WAV", SPLIT_COMMENT, guan=guano)
    write_wav(import_harness.media / "split/20210510_180200.WAV", SPLIT_COMMENT)
    import_harness.write("20210510_180000.txt", "0.5→0.8→call\n")
    assert list(import_harness.load_study("timezone=Asia/Kuching").recordings["recorded_at"]) == [
        f"2021-05-11T02:0{minute}:00+08:00" for minute in range(3)
    ]


@pytest.mark.parametrize(
    ("name", "chunks"),
    [
        ("a.wav", {"guan": "GUANO|Version: 1.0\r\nTimestamp: 2021-05-10 13:00:00-5:00\r\n"}),
        ("a.wav", {"wamd": "\x05\0\x19\0\0\x002021-05-10 21:00:00+03:00"}),
        ("a.wav", {"comment": "Recorded at 14:30:00.000 10/05/2021 (UTC-3:30) by AudioMoth 01"}),
        ("a_20210510_180000Z.wav", {"guan": "Timestamp:2021-05-10T18:00:00\n"}),
        ("20210511T040000+1000_REC.wav", {}),
        ("S20210511T040000.000000+1000_E20210511T050000.000000+1000.wav", {}),
        ("SWIFT_20210510_130000(-0500).wav", {}),
        ("20210510_210000_UTC+3.wav", {}),
        ("2021-05-10-18-00-00-UTC.wav", {}),
        ("20210511_020000-0001.wav", {}),
        ("20210511_020000_Zambia.wav", {}),
    ],
)
def test_utc_offset_is_read_from_chunks_and_names(tmp_path, name, chunks):
    assert read_start_time(write_wav(tmp_path / name, **chunks)) == "2021-05-11T02:00:00+08:00"


def test_path_pattern_time_keeps_the_offset_of_the_header(tmp_path):
    path = write_wav(tmp_path / "north/20210510_180000.WAV", UTC_COMMENT)
    pattern = "{site}/{year}{month}{day}_{hour}{minute}{second}"
    assert read_recording_metadata([path], pattern, "Asia/Kuching") == {
        path: {"site": "north", "year": "2021", "recorded_at": "2021-05-11T02:00:00+08:00"}
    }


def test_split_file_with_unknown_offset_requires_recorder_timezone(tmp_path):
    path = write_wav(tmp_path / "20210510_180100_250.WAV", SPLIT_COMMENT)
    with pytest.raises(InputError, match="recorder_timezone=UTC"):
        read_start_time(path)
    assert read_start_time(path, recorder_timezone="UTC") == "2021-05-11T02:01:00.250000+08:00"
    write_wav(tmp_path / "other.WAV", UTC_COMMENT)
    assert read_start_time(path) == "2021-05-11T02:01:00.250000+08:00"


@pytest.mark.parametrize(
    "table",
    [
        "file,recorded_at\na,2021-05-10 18:00:00 UTC\n",
        "file,date,time\na,2021-05-10,21:00:00+03:00\n",
        "file,date,time,UTC offset\na,2021-05-10,14:30,-3.5\n",
        "file,recorded_at,Time zone\na,2021-05-10 21:00,Africa/Kampala\n",
    ],
)
def test_utc_offset_is_read_from_metadata_tables(import_harness, table):
    import_harness.write_audio("a.wav", 1)
    import_harness.write("a.txt", "")
    study = import_harness.load_study(
        "timezone=Asia/Kuching", metadata=import_harness.write("metadata.csv", table)
    )
    assert list(study.recordings["recorded_at"]) == ["2021-05-11T02:00:00+08:00"]


@pytest.mark.parametrize(
    "tags",
    [
        {"creation_time": "2021-05-10T18:00:00Z", "com.android.version": "11"},
        {"creation_time": "2021-05-10T18:00:00Z", "date": "2021-05-10T21:00:00+0300"},
        {"creation_time": "2021-05-11T02:00:00Z"},
    ],
)
def test_utc_offset_is_read_from_video_tags(tmp_path, tags):
    with av.open(tmp_path / "a.mp4", "w", options={"movflags": "use_metadata_tags"}) as container:
        container.metadata.update(tags)
        stream = container.add_stream("mpeg4", 25, width=32, height=32)
        container.mux([*stream.encode(av.VideoFrame(32, 32, "yuv420p")), *stream.encode()])
    assert read_start_time(tmp_path / "a.mp4") == "2021-05-11T02:00:00+08:00"


@pytest.mark.parametrize(("name", "comment"), [("20210510_180000T.WAV", ""), ("a.wav", TRIGGER_COMMENT)])
def test_trigger_recording_is_rejected_only_if_it_omits_time(tmp_path, name, comment):
    reject_unexpanded_recording(write_wav(tmp_path / name, comment, NOISE + b"\xff" * 64 + bytes(512)))
    with pytest.raises(MediaError, match="unexpanded"):
        reject_unexpanded_recording(write_wav(tmp_path / name, comment, NOISE + SILENCE_MARKER_BLOCK + NOISE))


def test_unexpanded_recording_fails_in_import_and_is_rejected_by_analyze(import_harness):
    path = write_wav(
        import_harness.media / "20210510_180000T.WAV", TRIGGER_COMMENT, NOISE + SILENCE_MARKER_BLOCK + NOISE
    )
    import_harness.write("20210510_180000T.txt", "1.5→1.8→hoot\n")
    for result in (import_harness.run(), import_harness.run(media=None)):
        assert "unexpanded" in next(iter(result.failed.values()))
        assert result.study.reviewed.empty
    (import_harness.root / "recordings.csv").write_text(f"file,duration\n{path},2\n")
    (import_harness.root / "events.csv").write_text(f"file,start,end,label\n{path},1.5,1.8,hoot\n")
    with pytest.raises(InputError, match="unexpanded"):
        chimpbench.analyze(input=import_harness.root, out=import_harness.root / "analysis")
