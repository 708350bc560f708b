import io
import json
import shutil
import subprocess
import sys
import uuid
from http.client import HTTPConnection
from urllib.parse import urlencode, urlsplit

import pytest
from made_edits import exported, keys_of, spans
from made_results import FRAMES, frame_shown, tube, walker, write_result, write_review
from PIL import Image, ImageChops, ImageStat

from torchtubes.annotations.journal import FILE_NAME
from torchtubes.errors import InputError
from torchtubes.export import export_dataset


def send(address, path, body=None, **headers):
    """The status and body of the answer. A ``path`` that starts with a slash leaves the token out."""
    parts = urlsplit(address)
    connection = HTTPConnection(parts.netloc, timeout=60)
    path = path if path.startswith("/") else parts.path + path
    method, text = ("GET", None) if body is None else ("POST", json.dumps(body))
    connection.request(method, path, text, headers)
    with connection.getresponse() as response:
        return response.status, response.read()


def get(address, name, **query):
    status, body = send(address, f"api/{name}?{urlencode(query)}")
    assert status == 200, body
    return Image.open(io.BytesIO(body)) if body.startswith(b"\xff\xd8") else json.loads(body)


def act(address, *edits, **headers):
    return send(address, "api/actions", {"id": uuid.uuid4().hex, "edits": edits}, **headers)


def judge(video, key, verdict):
    return {"op": "judge", "video": video, "target": key, "verdict": verdict}


def test_only_its_own_page_with_the_token_is_answered(tmp_path, serve):
    results = write_result(tmp_path, "a", tube())
    address, edit = serve(results), judge(*keys_of(results), "reject")
    assert urlsplit(address).hostname == "127.0.0.1"
    for path in "/", "/api/status", f"/{'0' * 32}/api/status", "/%C3%A9/":
        assert send(address, path)[0] == 403
    for headers in {"Host": "site.example"}, {"Origin": "http://site.example"}, {"Origin": "http://127.0.0.1:1"}:
        assert act(address, edit, **headers)[0] == 403
    assert not (results / FILE_NAME).exists()
    assert send(address, "../app.py")[0] == send(address, "%2e%2e/app.py")[0] == 404
    other = urlencode({"video": tmp_path / "videos" / "a.mp4", "frame": 0, "side": 9})
    assert send(address, f"api/still?{other}") == (409, b"That video is not among these results.")
    assert act(address, edit, Host="localhost:9000", Origin="http://localhost:9000")[0] == 200  # through a tunnel


def test_an_action_is_saved_whole_or_refused_whole(tmp_path, serve):
    results = write_result(tmp_path, "a", tube(), frames=[0, 2, 4])
    address, (video, key) = serve(results), keys_of(results)
    place = {"op": "place", "video": video, "target": key}
    for bad, status in (
        (judge(video, "gone", "keep"), 409),
        (judge(video, key, "maybe"), 400),
        (place | {"frames": [1], "boxes": [walker(1)]}, 409),
        (place | {"frames": [2], "boxes": [[9, 9, 1, 1]]}, 400),
        (place | {"frames": [2], "boxes": [[0, 0, float("nan"), 1]]}, 400),
    ):
        assert act(address, judge(video, key, "reject"), bad)[0] == status
    assert not (results / FILE_NAME).exists()


def test_a_saved_edit_survives_a_kill(tmp_path):
    results = write_result(tmp_path, "a", tube(), tube(lane=1))
    video, first, _ = keys_of(results)
    command = [sys.executable, "-m", "torchtubes", "review", results, "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert act(process.stdout.readline().split()[1], judge(video, first, "reject"))[0] == 200
        finally:
            process.kill()
    assert list(spans(results)) == [("a", 2)]


def test_two_servers_see_each_others_edits(tmp_path, serve):
    results = write_result(tmp_path, "a", tube(), tube(lane=1))
    one, two, (video, first, second) = serve(results), serve(results), keys_of(results)
    act(one, judge(video, first, "reject"))
    act(two, judge(video, second, "doubtful"))
    get(one, "status")
    for address in one, two:
        assert [each["verdict"] for each in get(address, "video", video=video)["tubes"]] == ["reject", "doubtful"]


def test_pictures_show_their_frames_in_any_order(tmp_path, serve):
    results = write_result(tmp_path, "a", tube())
    (video, _), order = keys_of(results), [7, 6, 2, 3, 9, 0, 8]
    for kind in "frame", "still":
        address = serve(results)
        assert [frame_shown(get(address, kind, video=video, frame=frame, side=48)) for frame in order] == order
    shutil.rmtree(tmp_path / "videos")
    status, message = send(serve(results), f"api/frame?video={video}&frame=0&side=48")
    assert status == 409 and b"--video-root" in message


def test_what_is_shown_is_what_is_exported(tmp_path, serve):
    doubtful, repeat, faint = tube([4, 5], lane=1, score=0.3), tube([0], score=0.3), tube([0], lane=1, score=0.1)
    results = write_result(tmp_path, "a", tube(), doubtful, repeat, faint)
    write_result(tmp_path, "a-again", tube([9], lane=1), frames=[9])
    write_result(tmp_path, "b", tint=90)
    (results / "c.tubes.json").write_text("{")
    address, (video, *_) = serve(results), keys_of(results)

    export_dataset(results, tmp_path / "out", "coco")
    coco = json.loads((tmp_path / "out" / "annotations.json").read_text())
    frame_of = {image["id"]: image["frame_id"] for image in coco["images"]}
    written = [(frame_of[each["image_id"]], each["bbox"][:2]) for each in coco["annotations"] if not each["iscrowd"]]
    images = get(address, "gallery")["images"]
    assert [(image["frame"], each["box"][:2]) for image in images for each in image["boxes"]] == written
    assert [image["frame"] for image in get(address, "gallery", each=2, offset=1)["images"]] == [7]
    assert [image["frame"] for image in images if image["painting"]] == [4, 5]
    shown = get(address, "painted", video=video, frame=4, side=640, painting=images[4]["painting"])
    (file,) = tmp_path.glob("out/images/a_*_000004.jpg")
    assert max(ImageStat.Stat(ImageChops.difference(shown, Image.open(file))).mean) < 3

    roles = [[box["role"] for box in boxes] for boxes in get(address, "boxes", video=video, start=0, stop=FRAMES)]
    assert (roles[0], roles[4], roles[9]) == (["label", "repeat", "rejected"], ["label", "unsure"], ["label", "label"])
    detail, overview = get(address, "video", video=video), get(address, "overview")
    assert (detail["exported"], detail["painted"], detail["blocked"]) == ([[0, 10]], [[4, 6]], [])
    assert overview["states"] == {"all": 3, "failed": 1, "empty": 1}
    assert overview["classes"] == [{"name": "object", "boxes": len(written)}]


def test_an_old_review_opens_whole_and_is_never_rewritten(tmp_path, serve):
    results = write_result(tmp_path, "a", tube(), tube(lane=1))
    entries = [{"id": 1, "class": "fox"}, {"id": 5, "digest": "old", "verdict": "reject"}, {"id": 7, "class": "hen"}]
    write_review(results, {"a": entries, "gone": [{"id": 1, "digest": "x", "verdict": "keep"}]})
    before, address, (video, _, second) = (results / "review.json").read_bytes(), serve(results), keys_of(results)
    assert "'gone'" in get(address, "overview")["problems"][0]
    misfits = get(address, "video", video=video)["misfits"]
    assert [misfit["summary"].split(",")[0] for misfit in misfits] == ["Tube 5 was rejected", "Tube 7 was named hen"]
    with pytest.raises(InputError, match="torchtubes review"):
        spans(results)
    heirs = zip(misfits, (None, second), strict=True)
    act(address, *({"op": "reassign", "video": video, "target": misfit["key"], "to": to} for misfit, to in heirs))
    assert [name for name, _ in spans(results).values()] == ["fox", "hen"]
    assert (results / "review.json").read_bytes() == before


def test_results_that_change_while_it_runs_are_noticed(tmp_path, serve):
    results = write_result(tmp_path, "a", tube())
    address, (video, key) = serve(results), keys_of(results)
    act(address, judge(video, key, "keep"))
    write_result(tmp_path, "a", tube([1, 2]))
    assert get(address, "video", video=video)["misfits"][0]["seen"] == {"id": 1, "frame": 4, "box": walker(4)}
    write_result(tmp_path, "b", tube(), tint=90)
    (results / "a.tubes.json").unlink()
    assert send(address, "api/rescan", {})[0] == 200
    get(address, "video", video=keys_of(results, "b")[0])
    assert [row["name"] for row in get(address, "videos")] == ["b"]


def test_a_box_that_cannot_be_followed_is_saved_as_drawn(tmp_path, serve):
    write_result(tmp_path, "photo", frames=[0], tint=90)
    results = write_result(tmp_path, "a")
    address, drawn = serve(results), [3.5, 3.5, 20.5, 28.5]
    shutil.rmtree(tmp_path / "videos")
    for name in "a", "photo":
        body = {"id": name, "title": "", "video": keys_of(results, name)[0], "key": "new", "frame": 0, "box": drawn}
        assert ("is missing" in json.loads(send(address, "api/draw", body)[1])["note"]) == (name == "a")
    assert list(exported(results).values()) == [("object", {0: drawn})] * 2


def test_results_with_nothing_in_them_open(tmp_path, serve):
    results = write_result(tmp_path, "a", tube([]), tube(box=[200, 200, 210, 210]))
    bare = {"format": 1, "video": {"width": 0, "height": 0}, "tubes": []}
    (results / "b.tubes.json").write_text(json.dumps(bare))
    address = serve(results)
    rows = get(address, "videos", show="empty")
    assert [len(get(address, "video", video=row["video"])["tubes"]) for row in rows] == [1, 0]
    assert get(address, "gallery") == {"images": [], "total": 0}
