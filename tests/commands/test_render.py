import av
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import chimpbench
from chimpbench.media.audio import stream_audio
from chimpbench.media.video import read_frames
from tests.helpers.detection import make_moving_track, write_box_study
from tests.helpers.video import write_flash_and_beep


def find_coloured_pixels(image):
    """Return bool [height, width]: the pixels that were drawn on a black or white image."""
    return np.ptp(np.asarray(image), axis=2) > 100


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options", "beep_time"),
    [
        ("vfr.mp4", {"vfr": True}, 2.0),
        ("late.ts", {"start": 10}, 2.0),
        ("offset.mkv", {"audio_offset": 0.5}, 2.5),
    ],
)
def test_video_audio_and_boxes_stay_synchronized(tmp_path, name, options, beep_time):
    source = write_flash_and_beep(tmp_path / name, **options)
    boxes = make_moving_track("1", [50, 54], 40, y=40, size=40, file=name)
    video = chimpbench.render(input=write_box_study(tmp_path, boxes), out=tmp_path / "out").files[name]
    frames = list(read_frames(video))
    assert [frame.time for frame in frames] == pytest.approx(
        [frame.time for frame in read_frames(source)], abs=1e-4
    )
    annotated_frames = [frame for frame in frames if find_coloured_pixels(frame.pixels).any()]
    assert [frame.time for frame in annotated_frames] == pytest.approx([2, 2.04, 2.08, 2.12, 2.16])
    assert all(frame.pixels.mean() > 200 for frame in annotated_frames)
    rows, columns = np.nonzero(find_coloured_pixels(annotated_frames[0].pixels))
    assert [columns.min(), columns.max(), rows.max()] == pytest.approx([160, 320, 320], abs=2)
    waveform = np.nan_to_num(np.concatenate(list(stream_audio(video, 16_000))))
    assert (np.abs(waveform) > 0.2).argmax() / 16_000 == pytest.approx(beep_time, abs=0.03)
    with av.open(video) as container:
        assert [stream.codec_context.name for stream in container.streams] == ["h264", "aac"]
        assert next(container.decode(video=0)).format.name == "yuv420p"


def test_images_and_silent_videos_are_rendered_and_corrupt_files_fail(cli, tmp_path):
    (tmp_path / "a").mkdir()
    Image.new("RGB", (161, 121)).save(tmp_path / "a/clip.png")
    write_flash_and_beep(tmp_path / "clip.mp4", audio=False)
    (tmp_path / "broken.mp4").write_bytes(b"no video")
    boxes = pd.concat(
        [
            make_moving_track("", [0], 10, size=50, file="a/clip.png", time=np.nan),
            make_moving_track("", [0], 10, file="broken.mp4"),
        ]
    )
    events = pd.DataFrame([{"file": "clip.mp4", "start": 3, "end": 3, "label": "=grûnt"}])
    study = write_box_study(tmp_path, boxes, ["a/clip.png", "broken.mp4", "clip.mp4"], events=events)
    status, printed = cli("render", f"input={study}", f"out={tmp_path / 'out'}")
    assert status == 1
    assert "Rendered 2 of 3" in printed
    (still,) = tmp_path.glob("out/clip-*.jpg")
    (video,) = tmp_path.glob("out/clip-*.mp4")
    assert find_coloured_pixels(Image.open(still)).any()
    caption_times = [
        frame.time for frame in read_frames(video) if frame.time > 2.5 and frame.pixels.max() > 200
    ]
    assert caption_times[0] == pytest.approx(3)
    assert len(caption_times) == 11
