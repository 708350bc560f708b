import hashlib

import pytest
import torch

from torchtubes import TubeExtractor
from torchtubes.errors import WeightsError
from torchtubes.io import weights

WAYS_OUT = r"fetch-weights.*--weights.*--preset offline"


def serve(monkeypatch, source, digest):
    """Publishes ``source`` as RAFT-small's download, under a name that claims ``digest``."""
    published = source.with_name(f"raft_small-{digest[:8]}.pth")
    published.write_bytes(source.read_bytes())
    network = weights.NETWORKS["raft_small"]._replace(url=published.as_uri())
    monkeypatch.setitem(weights.NETWORKS, "raft_small", network)
    return published


def test_missing_weights_give_the_three_ways_out(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHTUBES_WEIGHTS", str(tmp_path))
    with pytest.raises(WeightsError, match=rf"raft_small\.pth.*{WAYS_OUT}"):
        TubeExtractor("paper")


@pytest.mark.parametrize("content", [b"<html>", {"other.weight": torch.zeros(1)}])
def test_wrong_weights_are_never_used(content, tmp_path):
    path = tmp_path / "raft_small.pth"
    path.write_bytes(content) if isinstance(content, bytes) else torch.save(content, path)
    with pytest.raises(WeightsError, match="not a torchvision state dict"):
        TubeExtractor("paper", weights=tmp_path)


def test_weights_download_once_into_the_torch_cache(untrained_weights, tmp_path, monkeypatch):
    monkeypatch.delenv("TORCHTUBES_WEIGHTS", raising=False)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    source = untrained_weights / "raft_small.pth"
    digest = hashlib.sha256(source.read_bytes()).hexdigest()
    published = serve(monkeypatch, source, digest)
    assert weights.fetch_weights(["raft-small"]) == [tmp_path / "hub" / "checkpoints" / published.name]
    published.unlink()
    assert TubeExtractor("paper", features="hog").describe()["weights"] == {"raft_small": digest}


def test_a_damaged_or_failed_download_leaves_nothing(untrained_weights, tmp_path, monkeypatch):
    published = serve(monkeypatch, untrained_weights / "raft_small.pth", "00000000")
    with pytest.raises(WeightsError, match="invalid hash"):
        weights.fetch_weights(["raft_small"], tmp_path)
    published.unlink()
    with pytest.raises(WeightsError, match=WAYS_OUT):
        weights.fetch_weights(["raft_small"], tmp_path)
    assert list(tmp_path.iterdir()) == []
