"""A module is filled as `load_state_dict` would fill it."""

import copy

import numpy as np
import pytest

import strideway as sw

from support import needs, torch

pytestmark = needs("torch")


def model():
    nn = torch.nn

    class Scaled(nn.Module):
        def __init__(self):
            super().__init__()
            self.extra = {"gain": torch.rand(1), "steps": int(torch.randint(1 << 30, ()))}

        def get_extra_state(self):
            return copy.deepcopy(self.extra)

        def set_extra_state(self, state):
            self.extra = state

    made = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2), nn.Linear(2, 2), Scaled())
    made[2].weight = made[0].weight
    return made


def test_extra_state_and_ties_come_through_a_file(tmp_path):
    saved, live, calls = model(), model(), []
    live.register_load_state_dict_post_hook(lambda module, _: calls.append(module[0].bias.tolist()))
    state = saved.state_dict()
    del state["2.weight"]
    sw.save(state, tmp_path / "model.safetensors")
    assert sw.copy_into(live, sw.load(tmp_path, "strideway")) is live
    torch.testing.assert_close(live.state_dict(), saved.state_dict(), rtol=0, atol=0)
    assert calls == [saved[0].bias.tolist()] and live[2].weight is live[0].weight


def test_a_state_dict_with_extra_state_points_to_the_module(refused):
    with refused("destination-copy", "the module itself"):
        sw.copy_into(model().state_dict(), model().state_dict())


@pytest.mark.parametrize("has_hook", [False, True])
def test_a_mismatch_changes_nothing(has_hook):
    live = torch.nn.Linear(2, 2)
    if has_hook:
        live._register_load_state_dict_pre_hook(lambda *_: None)
    before = copy.deepcopy(live.state_dict())
    for source in {"weight": np.ones((2, 2))}, {"weight": np.ones((2, 2)), "bias": np.ones(3)}:
        with pytest.raises(sw.ConversionError, match="bias"):
            sw.copy_into(live, source)
        torch.testing.assert_close(live.state_dict(), before, rtol=0, atol=0)
    sw.copy_into(live, {"weight": np.ones((2, 2))}, partial=True)
    assert live.weight.all() and torch.equal(live.bias, before["bias"])


def test_a_hook_does_not_let_one_write_reach_anothers_source():
    live = torch.nn.ParameterDict({"a": torch.zeros(2), "b": torch.ones(2)})
    live._register_load_state_dict_pre_hook(lambda *_: None)
    sw.copy_into(live, {"a": live["b"].detach(), "b": live["a"].detach()})
    assert live["a"].all() and not live["b"].any()


def test_a_hook_may_forgive_a_missing_entry():
    live = torch.nn.Linear(1, 1)
    live.register_load_state_dict_post_hook(lambda _, keys: keys.missing_keys.clear())
    assert sw.copy_into(live, {"weight": np.ones((1, 1))}).weight == 1


def test_a_hook_may_rename_entries():
    live = torch.nn.Linear(2, 1, bias=False)
    live._register_load_state_dict_pre_hook(lambda state, *_: state.update(weight=state.pop("w")))
    assert sw.copy_into(live, {"w": np.full((1, 2), 3.0)}).weight.tolist() == [[3, 3]]


def test_a_lazy_module_takes_the_sources_shapes():
    live = torch.nn.LazyLinear(1, bias=False)
    assert sw.copy_into(live, {"weight": np.ones((1, 3), "f")})(torch.ones(3)).item() == 3


def test_a_meta_module_points_to_restore(refused):
    with refused("no-storage", "sw.restore"):
        sw.copy_into(torch.nn.Linear(1, 1, device="meta"), torch.nn.Linear(1, 1).state_dict())


@pytest.mark.parametrize(("held", "saved"), [({}, {}), (None, None), (None, {"n": [1, 2]})])
def test_extra_state_may_be_empty_or_take_another_form(tmp_path, held, saved):
    live, source = model(), model()
    live[3].extra, source[3].extra = held, saved
    sw.save(source.state_dict(), tmp_path / "model.safetensors")
    assert sw.copy_into(live, sw.load(tmp_path))[3].extra == saved


@pytest.mark.filterwarnings("ignore")
def test_a_quantized_module_gets_its_entries_whole():
    def make():
        return torch.ao.quantization.quantize_dynamic(torch.nn.Sequential(torch.nn.Linear(2, 2)))

    source, x = make(), torch.ones(1, 2)
    assert torch.equal(sw.copy_into(make(), source.state_dict())(x), source(x))


def test_tensordicts_that_are_modules_or_lazy_stacks():
    library = pytest.importorskip("tensordict")
    entry = library.TensorDict(a=torch.zeros(2))
    assert sw.copy_into(library.TensorDictParams(entry.clone()), {"a": np.ones(2)})["a"].all()
    lazy = library.lazy_stack([entry, entry.clone()])
    assert sw.stack([lazy] * 3)["a"].shape == (3, 2, 2)
