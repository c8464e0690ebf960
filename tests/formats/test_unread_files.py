"""Every file of an annotation directory is read or counted."""

from tests.helpers.import_harness import count_warnings, get_reviewed


def test_files_that_are_not_annotations_are_counted(import_harness, capsys):
    import_harness.write("a.txt", "1→2→hoot\n")
    for name in ("README.md", "labels.csv", "a.pfsx", "season2.zip"):
        import_harness.write(name, "some text\n")
    result = import_harness.run()
    assert sorted(path.name for path in result.diagnostics.other_files) == [
        "README.md",
        "a.pfsx",
        "labels.csv",
    ]
    assert count_warnings(result, ".zip files cannot be read") == 1
    assert "Files not read as annotations: 3" in capsys.readouterr().out


def test_archive_is_an_error_with_reviewed_all(import_harness):
    import_harness.write("a.txt", "1→2→hoot\n")
    import_harness.write("season2.zip", b"PK")
    assert "season2.zip" in import_harness.get_error_message("reviewed=all")


def test_recording_annotated_in_an_excluded_format_is_not_a_negative(import_harness):
    for name in "abc":
        import_harness.write_audio(f"{name}.wav")
    import_harness.write("a.txt", "1→2→hoot\n")
    import_harness.write("b.eaf", "<ANNOTATION_DOCUMENT/>")
    result = import_harness.run("format=audacity", "reviewed=all")
    assert count_warnings(result, "not read") == 1
    assert [row[0] for row in get_reviewed(result.study)] == ["a.wav", "c.wav"]
