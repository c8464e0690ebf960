import shutil

from tests.helpers.audio import generate_tone, write_audio, write_tables


def test_valid_study_is_totalled_by_group_and_class(cli, audio_study):
    status, printed = cli("check", f"data.root={audio_study}")
    rows = [line.split() for line in printed.splitlines()]
    assert status == 0
    assert "9 recordings, 0.030 hours (0.030 reviewed), 18 events" in printed
    assert ["hoot", "9", "0.004", "1.500", "9"] in rows
    assert ["2012", "3", "0.010", "0.010", "6", "0"] in rows
    assert ["knock", "3", "3", "3"] in rows


def test_check_and_train_report_every_issue_at_once(cli, tmp_path):
    root = tmp_path / "study"
    shutil.copy(write_audio(root / "a.wav", generate_tone(4)), root / "copy.wav")
    (root / "broken.wav").write_bytes(b"not audio")
    write_tables(
        root,
        recordings="file\na.wav\ngone.wav\nbroken.wav\ncopy.wav\na.wav\n",
        events="file,start,end,label,track\na.wav,1,9,hoot\na.wav,2,1,Hoot\na.wav,x,2,[b]y[/b]\nother.wav,0,1,hoot\n"
        "a.wav,-1,1,pant hoot\na.wav,0,1,pant  hoot,7\n",
        boxes="file,time,label,x1,y1,x2,y2,track\na.wav,0,ape,5,5,2,9,1\n",
        reviewed="file,start,end,source\na.wav,0,4,guess\n",
    )
    expected = [
        "recordings.csv line 3: " + str(root / "gone.wav") + " is missing",
        "recordings.csv line 4: broken.wav: cannot be read",
        "recordings.csv line 6: 'a.wav' is listed twice",
        "events.csv line 2: 9 s is past the end of a.wav, which lasts 4.00 s",
        "events.csv line 3: it ends at 1 s, before it starts",
        "events.csv line 4: start is 'x'",
        "events.csv line 5: 'other.wav' is not in recordings.csv",
        "events.csv line 6: start is -1",
        "events.csv line 7: boxes.csv has no track '7'",
        "'Hoot', 'hoot' differ only by case or spacing",
        "'pant  hoot', 'pant hoot' differ only",
        "boxes.csv line 2: the box has no area",
        "reviewed.csv line 2: source is 'guess'",
    ]
    for command in (["check"], ["train", f"out={tmp_path / 'run'}"]):
        status, printed = cli(*command, f"data.root={root}")
        assert status != 0
        assert [text for text in expected if text not in printed] == []
        if command == ["check"]:  # train stops at the errors, before it decodes anything
            assert "'a.wav', 'copy.wav' have the same contents" in printed
    assert not (tmp_path / "run").exists()


def test_issue_lists_are_truncated_unless_all_is_set(cli, tmp_path):
    write_tables(tmp_path, recordings="file\n" + "".join(f"{index}.wav\n" for index in range(25)))
    assert "... and 15 more: missing file" in cli("check", f"data.root={tmp_path}")[1]
    assert cli("check", f"data.root={tmp_path}", "all=true")[1].count("is missing") == 25


def test_recording_with_failed_status_is_not_an_error(cli, tmp_path):
    write_audio(tmp_path / "a.wav", generate_tone(1))
    write_tables(tmp_path, recordings="file,status\na.wav,ok\nbroken.wav,failed\n")
    status, printed = cli("check", f"data.root={tmp_path}")
    assert status == 0
    assert "broken.wav has the status failed" in printed


def test_an_individual_tied_to_a_track_with_no_boxes_is_an_error(cli, tmp_path):
    write_audio(tmp_path / "a.wav", generate_tone(1))
    write_tables(
        tmp_path,
        recordings="file\na.wav\n",
        events="file,start,end,label,individual\na.wav,0,1,hoot,A\n",
        boxes="file,time,label,x1,y1,x2,y2,track\na.wav,0,ape,0,0,9,9,1\n",
        tracks="file,track,individual\na.wav,1.0,A\na.wav,2,B\n",
    )
    printed = cli("check", f"data.root={tmp_path}")[1]
    assert f"error: {tmp_path / 'tracks.csv'} line 2: boxes.csv has no track '1.0'" in printed
    assert f"warning: {tmp_path / 'tracks.csv'} line 3" in printed
