"""What `learn` does with its results whose source has been deleted."""

from collections import Counter
from dataclasses import replace

from made_edits import keys_of, save
from made_results import tube, write_result, write_review

from torchtubes import Tubes
from torchtubes.annotations import edits
from torchtubes.batch.learn import LearnTask
from torchtubes.io.results import find_results, result_name


def test_they_are_set_aside_unless_reviewed(tmp_path):
    names, out = ["deleted", "ignored", "judged", "kept", "other", "replaced", "unreadable"], tmp_path / "out"
    for tint, name in enumerate(names):
        results = write_result(tmp_path, name, tube(), tint=20 * tint)
        tubes = Tubes.load(results / f"{name}.tubes.json")
        replace(tubes, settings={} if name == "other" else {"command": "learn"}).save(out / f"{name}.tubes.json")
    (out / "kept.tubes.json").rename(out / "kept-0123abcd.tubes.json")
    save(out, edits.Ignore(video=keys_of(out, "ignored")[0], target="corner", box=[0.0, 0.0, 9.0, 9.0]))
    write_review(out, {"judged": [{"id": 1, "verdict": "reject"}]})
    deleted = (out / "deleted.tubes.json").read_bytes()
    for name in "deleted", "ignored", "judged", "other":
        (results / f"{name}.tubes.json").unlink()
    write_result(tmp_path, "replaced", tube(), tint=10)
    (results / "unreadable.tubes.json").write_text("{")

    notes = []
    LearnTask(build=None, out=out).plan([str(results)], notes.append, Counter())
    left = [result_name(path, out) for path in find_results(out)]
    assert left == ["ignored", "judged", "kept-0123abcd", "other", "unreadable"]
    assert [path.read_bytes() for path in out.glob("deleted.*.stale")] == [deleted]
    assert ["reviewed" in note for note in notes] == [False, True, True, False]
