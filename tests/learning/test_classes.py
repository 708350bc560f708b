"""The names that a review gives reach the detector, and travel with its file."""

import shutil
import uuid

import pytest
import torch
from made_edits import keys_of, save
from made_results import tube, write_grouped, write_review
from small_detector import untrained_detector

from torchtubes import Detector, TubeDataset
from torchtubes.annotations import edits
from torchtubes.annotations.journal import FILE_NAME as JOURNAL
from torchtubes.annotations.journal import Action
from torchtubes.annotations.selection import Selection
from torchtubes.learning.model.storage import FILE_NAME, folder_lock, read_description, save_network
from torchtubes.review.collection import Collection


@pytest.fixture
def learned(tmp_path):
    detector = untrained_detector(names=(None, None))
    tubes = tube(group=0), tube(lane=1, group=1), tube(box=[80, 0, 90, 10], group=1)
    folder = write_grouped(tmp_path, "a", *tubes, detector=detector.description.id, names=(None, None))
    save_network(detector.network, detector.description.changed(lesson="one"), folder / FILE_NAME)
    return folder


def name_group(folder, number, name):
    return edits.NameGroup(detector=read_description(folder / FILE_NAME).id, group=number, name=name)


def review(folder, *own, undoes=None):
    Collection(folder, Selection()).save(action := Action(id=uuid.uuid4().hex, edits=list(own), undoes=undoes))
    return action.id


def copied(folder):
    (folder.parent / "models").mkdir(exist_ok=True)
    return Detector.load(shutil.copy(folder / FILE_NAME, folder.parent / "models"))


def test_a_copy_of_the_file_has_the_names_of_the_review(learned):
    video, _, second, _ = keys_of(learned)
    review(learned, name_group(learned, 0, "fox"), edits.Name(video=video, target=second, name="cat"))
    naming = review(learned, name_group(learned, 1, "hen"))
    assert copied(learned).classes == Detector.load(learned.parent / "models").classes == ["cat", "fox", "hen"]
    review(learned, undoes=naming)
    assert copied(learned).classes == Detector.load(learned).classes == ["cat", "fox", "object"]


def test_the_file_is_left_to_a_learn_that_is_running(learned):
    with folder_lock(learned):
        review(learned, name_group(learned, 0, "fox"))
    assert copied(learned).classes == ["object"]


def test_a_file_minds_only_the_journals_that_speak_of_it(learned):
    save(learned, name_group(learned, 0, "fox"))
    for folder in learned / "other", learned.parent:
        folder.mkdir(exist_ok=True)
        (folder / JOURNAL).write_text("broken\n")
    assert Detector.load(learned / FILE_NAME).classes == ["fox", "object"]


def test_classes_of_single_tubes_are_numbered_as_in_a_dataset_and_wait_for_fine_tuning(learned):
    image = torch.rand(3, 60, 90)
    (before,) = Detector.load(learned)([image])
    video, _, _, third = keys_of(learned)
    write_review(learned, {"a": [{"id": 2, "class": "cat"}]})
    save(learned, edits.Name(video=video, target=third, name="elk"), edits.Name(video=video, target=third, name="ape"))
    detector, data = Detector.load(learned), TubeDataset(learned)
    assert detector.classes == data.classes == ["ape", "cat", "object"]
    (found,) = detector([image])
    assert found["boxes"].equal(before["boxes"]) and set(found["labels"].tolist()) == {3}

    detector.train()(*data.collate([data[0]]))["classification"].backward()
    assert (detector.network.groups.centres.grad.norm(dim=1) > 0).all()
