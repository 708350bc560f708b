import numpy as np
import pytest
import torch
from device_check import strict_devices
from made_edits import save
from PIL import Image
from safetensors.torch import load_file, save_file
from small_detector import untrained_detector

from torchtubes import Detector
from torchtubes.annotations import edits
from torchtubes.errors import InputError, WeightsError
from torchtubes.learning.model.network import _is_repeat
from torchtubes.learning.model.storage import FILE_NAME, read_description, save_network
from torchtubes.ops.boxes import iou
from torchtubes.runtime.precision import set_precision


@pytest.fixture
def detector():
    return set_precision(untrained_detector(), torch.float32)


def picture(height=60, width=90):
    return torch.rand(3, height, width, device="cpu")


def test_it_is_called_as_torchvisions_detectors_are(detector, device):
    images = [(255 * picture()).byte().to(device), picture(200, 50).to(device)]
    detector.to(device)
    with torch.no_grad(), strict_devices():
        results = detector(images)
    for image, result in zip(images, results, strict=True):
        boxes, scores = result["boxes"].cpu(), result["scores"]
        assert len(boxes) == len(scores) == len(result["labels"]) > 0
        assert (scores.diff() <= 0).all()
        assert set(result["labels"].tolist()) <= {1, 2}
        assert ((boxes >= 0) & (boxes <= torch.tensor(image.shape[:0:-1] * 2) + 1e-3)).all()
    torch.testing.assert_close(detector([images[0] / 255] * 2)[1], results[0], atol=1e-2, rtol=0)


def test_a_saved_detector_gives_the_same_boxes_and_loading_leaves_the_seed_alone(detector, tmp_path):
    image, detector.patches = picture(), 90
    detector.save(tmp_path / "mine.safetensors")
    state = torch.get_rng_state()
    loaded = set_precision(Detector.load(tmp_path / "mine.safetensors"), torch.float32)
    assert torch.equal(torch.get_rng_state(), state)
    assert loaded.classes == ["fox", "object"]
    torch.testing.assert_close(loaded([image]), detector([image]))


def test_every_usual_kind_of_image_gives_the_same_boxes(detector):
    pixels = (255 * picture()).byte()
    array, (expected,) = pixels.permute(1, 2, 0).numpy(), detector([pixels])
    reversed_bgr, with_alpha = array[..., ::-1].copy()[..., ::-1], Image.fromarray(array).convert("RGBA")
    for image in array, reversed_bgr, array / 255, pixels.numpy(), with_alpha, pixels.float(), pixels.half():
        torch.testing.assert_close(detector([image])[0], expected, atol=1e-2, rtol=0)


@pytest.mark.parametrize("how", ["saved", "converted"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_file_in_half_precision_works(detector, tmp_path, dtype, how):
    detector.save(file := tmp_path / FILE_NAME)
    if how == "saved":
        Detector.load(file).to(dtype).save(file)
    else:
        state = {name: values.to(dtype) for name, values in load_file(file).items()}
        save_file(state, file, {"torchtubes": read_description(file).model_dump_json()})
    image, loaded = picture(), set_precision(Detector.load(file), torch.float32)
    torch.testing.assert_close(loaded([image])[0]["scores"][0], detector([image])[0]["scores"][0], atol=0.02, rtol=0)
    file.write_bytes(file.read_bytes()[:-5000] + bytes(5000))
    with pytest.raises(WeightsError, match="is damaged"):
        Detector.load(file)


def test_a_file_with_a_zeroed_stretch_is_refused(detector, tmp_path):
    detector.save(tmp_path)
    content = (tmp_path / FILE_NAME).read_bytes()
    (tmp_path / FILE_NAME).write_bytes(content[:-600] + bytes(64) + content[-536:])
    with pytest.raises(WeightsError, match="not those that were saved"):
        Detector.load(tmp_path)


def test_scores_fall_with_the_test_for_objects(detector):
    image = picture()
    (before,) = detector.requires_grad_(False)([image])
    detector.network.object_test[-1] = 0.5
    with torch.no_grad():  # a validation loss changes nothing
        detector.train()([image], [{"boxes": before["boxes"][:1], "labels": before["labels"][:1]}])
    torch.testing.assert_close(detector.eval()([image])[0]["scores"], before["scores"] / 2)


def test_a_rejected_group_gives_no_boxes(detector, tmp_path):
    save_network(detector.network, detector.description.changed(lesson="one"), tmp_path / FILE_NAME)
    save(tmp_path, edits.JudgeGroup(detector=detector.description.id, group=0, rejected=True))
    assert Detector.load(tmp_path).classes == ["object"]
    save(tmp_path, edits.JudgeGroup(detector=detector.description.id, group=1, rejected=True))
    assert len(Detector.load(tmp_path)([picture()])[0]["boxes"]) == 0


def test_a_file_that_is_no_detector_is_named(tmp_path, untrained_weights):
    (tmp_path / "cut.safetensors").write_bytes(b"\x10\x00")
    for path in (tmp_path / "cut.safetensors", untrained_weights / "dinov2_small.safetensors"):
        with pytest.raises(WeightsError, match=f"{path.name} is damaged, is no detector"):
            Detector.load(path)
    with pytest.raises(WeightsError, match="does not exist"):
        Detector.load(tmp_path)


def test_it_compiles_and_exports(detector):
    image, other = picture(), picture()
    expected = detector([other])
    torch.testing.assert_close(torch.export.export(detector, ([image],)).module()([other]), expected)
    torch.testing.assert_close(torch.compile(detector, backend="eager", fullgraph=True)([other]), expected)


def test_fine_tuning_learns_a_new_class_and_its_box(detector, tmp_path, device):
    detector.save(tmp_path)
    tuned = Detector.load(tmp_path, classes=["hen", "fox"]).to(device).train()
    tuned.patches, image, box = 40, picture() / 4, torch.tensor([[20.0, 10, 50, 40]], device=device)
    image[0, 10:40, 20:50] = 1
    images, targets = [image.to(device)], [{"boxes": box, "labels": torch.tensor([1], device=device)}]
    optimizer = torch.optim.Adam([part for part in tuned.parameters() if part.requires_grad], lr=3e-3)
    for _ in range(40):
        optimizer.zero_grad()
        sum(tuned(images, targets).values()).backward()
        optimizer.step()
    (found,) = tuned.eval()(images)
    assert tuned.classes[found["labels"][0] - 1] == "hen"
    assert iou(found["boxes"][0], box[0]) > 0.7


def test_crowd_boxes_and_empty_targets_are_learned_around(detector):
    image, whole = picture(), torch.tensor([[0.0, 0, 90, 60]])
    empty = detector.train()([image], [{"boxes": whole[:0], "labels": torch.ones(0).long()}])
    crowd = detector([image], [{"boxes": whole, "labels": torch.tensor([1]), "iscrowd": torch.tensor([1])}])
    assert empty["objectness"] > 0 == empty["bbox_regression"] == empty["classification"] == sum(crowd.values())


def test_bad_calls_name_the_remedy(detector):
    with pytest.raises(InputError, match=r"\[3, H, W\]"):
        detector([picture().permute(1, 2, 0)])
    for bad, remedy in (4 * picture() - 2, "normalises them itself"), (picture() * np.nan, "0..1"), ("a.jpg", "PIL"):
        with pytest.raises(InputError, match=remedy):
            detector([bad])
    with pytest.raises(InputError, match="needs a target"):
        detector.train()([picture()])
    with pytest.raises(InputError, match="labels from 1 to 2"):
        detector([picture()], [{"boxes": np.array([[0, 0, 9, 9]]), "labels": [3]}])
    with pytest.raises(InputError, match="float32"):
        detector.half()([picture()])


def test_repeats_and_parts_are_suppressed_but_not_by_a_repeat():
    whole, repeat, beside_repeat, part = [0, 0, 10, 10], [3, 0, 13, 10], [6, 0, 16, 10], [0, 0, 3, 3]
    boxes = torch.tensor([[whole, repeat, beside_repeat, part]], dtype=torch.float32)
    assert _is_repeat(boxes, torch.tensor([[0.9, 0.8, 0.7, 0.3]])).tolist() == [[False, True, False, True]]
