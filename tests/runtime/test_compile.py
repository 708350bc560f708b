import pytest
import torch
from small_clips import assert_same_tubes, clip
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func

from torchtubes import TorchtubesError, TubeExtractor
from torchtubes.demo.scene import make_scene
from torchtubes.ops.votes import density
from torchtubes.proposals import SelectiveSearch
from torchtubes.runtime.hot import Compiler, compiling, hot, hot_on_gpu


def unsafe_for_cuda_graphs(graph):
    """Operations that read a value back, take a shape from content, or upload a constant."""
    tags = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
    for node in graph.graph.nodes:
        if node.target is torch.ops.aten.index.Tensor:
            if any(index is not None and index.meta["val"].dtype == torch.bool for index in node.args[1]):
                yield node
        elif tags & set(getattr(node.target, "tags", ())) or node.target is torch.ops.aten.lift_fresh_copy.default:
            yield node


@pytest.mark.parametrize(("preset", "camera"), [("offline", "travels"), ("default", "fixed"), ("paper", "travels")])
def test_hot_functions_compile_whole_match_eager_and_serve_a_second_video(preset, camera, untrained_weights):
    graphs = []

    def record(graph, inputs):
        graphs.append(graph)
        return make_boxed_func(graph)

    backend = aot_autograd(fw_compiler=record)
    # Every round of the search is a graph to trace, so a short one stands in.
    search = SelectiveSearch(size=64, spaces=["lab"], scales=[32], max_boxes=50)
    extractor = TubeExtractor(preset, weights=untrained_weights, proposals=search)
    first, second = clip(10), clip(13, seed=2)
    if camera == "fixed":
        first, second = (make_scene(length=length, width=128, height=72, pan=(0, 0)).frames for length in (18, 21))
    expected = extractor([first, second])
    extractor.compile(backend=backend)
    assert_same_tubes(extractor(first), expected[0], pixels=0.5)
    count = len(graphs)
    assert_same_tubes(extractor(second), expected[1], pixels=0.5)
    assert len(graphs) == count > 5
    assert [node.stack_trace for graph in graphs for node in unsafe_for_cuda_graphs(graph)] == []
    torch._dynamo.reset()


def test_inductor_runs_a_hot_function_and_its_results_outlive_the_next_call(device):
    def inputs():
        corners = 20 * torch.rand(2, 5, 2)
        boxes = torch.cat([corners, corners + 20], 2)
        return [part.to(device) for part in (torch.rand(2, 5, 5), boxes, boxes)]

    batches = [inputs() for _ in range(4)]
    with compiling(Compiler(mode="reduce-overhead")):
        found = [hot(density)(*batch) for batch in batches]
    torch.testing.assert_close(found, [density(*batch) for batch in batches])


@hot_on_gpu
def _negated(values):
    return -values


def test_inductor_leaves_to_a_gpu_what_only_saves_launches(device):
    with compiling(compiler := Compiler()):
        assert _negated(torch.ones(2, device=device)).tolist() == [-1, -1]
    assert len(compiler.compiled) == (torch.device(device).type == "cuda")


def test_a_callers_compiler_takes_those_functions_whole():
    step = torch.compile(lambda values: _negated(values=values) + 1, backend="eager", fullgraph=True)
    assert step(torch.ones(2)).tolist() == [0, 0]


def test_past_the_limit_new_shapes_run_eagerly_and_old_ones_keep_their_graphs(monkeypatch):
    monkeypatch.setattr("torchtubes.runtime.hot._MAX_GRAPHS", 2)
    sizes_run_compiled = []

    def backend(graph, _):
        return lambda values: sizes_run_compiled.append(len(values)) or graph(values)

    double = hot(lambda values: 2 * values)
    with compiling(Compiler(backend=backend)):
        for size in (2, 3, 4, 5, 2):
            assert double(torch.ones(size)).tolist() == [2] * size
    assert sizes_run_compiled == [2, 3, 2]


def test_torch_compile_of_the_extractor_is_refused_but_a_compiled_module_may_call_it():
    class Step(torch.nn.Module):
        def __init__(self, extractor):
            super().__init__()
            self.extractor = extractor

        def forward(self, frames):
            return self.extractor(frames.flip(3)).frames + 1

    extractor, frames = TubeExtractor("offline"), clip(10)[:2]
    with pytest.raises(TorchtubesError, match=r"extractor\.compile\(\)"):
        torch.compile(extractor, backend="eager")(frames)
    for inner in (extractor, torch.compiler.disable(extractor)):
        assert torch.compile(Step(inner), backend="eager")(frames).tolist() == [1, 2]
