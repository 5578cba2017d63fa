"""PyTorch inside JAX: modules, generators, threads, and how long a graph lives."""

import signal
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import habits
import numpy as np
import pytest

import strideway as sw

from support import in_child, jax, jnp, needs, torch, values

pytestmark = needs("torch", "jax")
eager_and_jit = pytest.mark.parametrize(
    "stage", [lambda f: f, lambda f: jax.jit(f)], ids=["eager", "jit"]
)
ROWS = np.arange(24, dtype="float32").reshape(3, 4, 2) ** 2 / 100


def wrap(fn, **options):
    return sw.wrap(fn, inner="torch", outer="jax", **options)


def close(got, expected):
    for a, b in zip(*map(jax.tree_util.tree_leaves, (got, expected)), strict=True):
        np.testing.assert_allclose(values(a), values(b), rtol=1e-4, atol=1e-5)


def queued_zero():
    """It takes a while, so that a program which is given it cannot start at once."""
    ones = jnp.ones((500, 500))
    return jnp.tanh(ones @ ones @ ones).min() - 1


def _in_a_scan(f, rows):
    return jax.lax.map(f, rows)


def _out_of_order(f, rows):
    """XLA would make the first call last, since its argument takes longest."""
    return jnp.stack([f(rows[0] + queued_zero()), f(rows[1]), f(rows[2])])


def _unused(f, rows):
    for row in rows:
        f(row)
    return rows


@pytest.mark.parametrize(
    "transform", [lambda f: jax.grad(f), lambda f: jax.jit(f)], ids=["grad", "jit"]
)
@pytest.mark.parametrize("program", [_in_a_scan, _out_of_order, _unused])
def test_batch_norm_sees_each_batch_once_and_in_order(transform, program):
    norm, alone = torch.nn.BatchNorm1d(2), torch.nn.BatchNorm1d(2)
    transform(lambda rows: program(jax.checkpoint(wrap(norm)), rows).sum())(ROWS)
    for row in ROWS:
        alone(torch.tensor(row))
    close(norm.state_dict(), alone.state_dict())


def test_a_change_to_a_module_does_not_reach_back_into_an_earlier_step():
    dropout = torch.nn.Dropout(0.5)
    f = wrap(dropout)
    dropped = jax.jit(lambda zero: (f(jnp.ones(4096) + zero) == 0).mean())
    dropped(queued_zero())
    in_training = dropped(queued_zero())
    dropout.eval()
    assert in_training > 0.4 and dropped(queued_zero()) == 0


@pytest.mark.parametrize("inner", ["torch", "numpy"])
def test_nor_does_a_change_to_anything_else(inner):
    scale = 1.0
    f = sw.wrap(lambda x: (x + 1) * scale, inner=inner)
    run = jax.jit(f)
    run(queued_zero())
    earlier = run(queued_zero())
    scale = 2.0
    assert (earlier, run(queued_zero())) == (1, 2)


class TestStateAsAnArgument:
    @staticmethod
    def functional(name, *, returns_it):
        module = habits.stateful_modules()[name]

        def apply(state, x):
            y = torch.func.functional_call(module, state, x)
            return (y, state) if returns_it else y

        return wrap(apply), sw.convert(module.state_dict(), "jax", copy=True), module

    @eager_and_jit
    @pytest.mark.parametrize("name", ["batch norm", "average", "spectral norm"])
    def test_a_change_that_would_be_lost_raises(self, stage, name):
        f, state, _ = self.functional(name, returns_it=False)
        for _ in range(2):
            with pytest.raises(Exception, match=r"(?s)changed its argument.*return it"):
                jax.block_until_ready(stage(f)(state, jnp.arange(3.0)))

    @pytest.mark.parametrize("name", ["batch norm", "average"])
    def test_state_that_is_returned_follows_pytorchs(self, name):
        f, state, module = self.functional(name, returns_it=True)
        rows = ROWS.reshape(8, 3)

        def loss(rows):
            step = lambda state, row: f(state, row)[::-1]  # noqa: E731
            after, results = jax.lax.scan(step, dict(state), rows)
            return results.sum(), after

        after = jax.grad(loss, has_aux=True)(rows)[1]
        close(module.state_dict(), state)
        for row in rows:
            module(torch.tensor(row))
        close(after, dict(module.state_dict()))

    def test_statistics_that_start_to_change_later(self):
        f, state, module = self.functional("batch norm", returns_it=False)
        module.eval()
        (run := jax.jit(f))(state, jnp.arange(3.0))
        module.train()
        with pytest.raises(Exception, match="changed its argument"):
            run(state, jnp.arange(3.0))

    @pytest.mark.parametrize("name", ["batch norm", "average"])
    def test_a_module_that_the_first_run_did_not_reach(self, name):
        _, state, module = self.functional(name, returns_it=False)
        f = wrap(lambda state, x: torch.func.functional_call(module, state, x) if x[0] else x)
        f(state, jnp.arange(3.0))
        with pytest.raises(sw.ConversionError, match="changed its argument"):
            for _ in range(2):
                f(state, jnp.arange(3.0) + 1)

    def test_any_other_argument_may_be_changed(self):
        def fn(batch):
            if batch["x"][0]:
                batch["y"] = batch["x"].mul_(2) + 1
            return batch["y"]

        f = wrap(fn)
        results = [f({"x": jnp.full(1, x), "y": jnp.zeros(1)}).item() for x in (0.0, 1.0, 2.0, 3.0)]
        assert results == [0, 3, 5, 7]

    def test_statistics_without_a_module(self):
        f = wrap(lambda x, mean, var: torch.nn.functional.batch_norm(x, mean, var, training=True))
        with pytest.raises(sw.ConversionError, match=r"changed its argument '\[1\]'"):
            f(ROWS[0], jnp.zeros(2), jnp.ones(2))


class TestLearningTheShapes:
    @pytest.mark.parametrize("name", ["batch norm", "average", "codebook", "noise", "dropout"])
    def test_it_leaves_a_module_and_the_generator_as_they_were(self, name):
        module, fresh = (habits.stateful_modules()[name] for _ in range(2))
        before = torch.get_rng_state()
        assert jax.eval_shape(wrap(module), jnp.ones(3)).shape == (3,)
        close(module.state_dict(), fresh.state_dict())
        assert torch.equal(torch.get_rng_state(), before)

    def test_tensors_and_generators_outside_modules(self):
        total, generator = torch.zeros(3), torch.Generator()
        before = generator.get_state()
        f = wrap(lambda x: total.add_(x) + torch.rand(3, generator=generator))
        jax.eval_shape(f, jnp.ones(3))
        assert not total.any() and torch.equal(generator.get_state(), before)

    def test_an_interrupt_that_leaves_its_mode_in_place_does_no_harm(self, monkeypatch):
        from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode

        def interrupted(*_):
            raise KeyboardInterrupt

        monkeypatch.setattr("strideway._autograd.inner.torch_trial.Trial.__exit__", interrupted)
        with pytest.raises(KeyboardInterrupt):
            jax.eval_shape(wrap(torch.sin), jnp.ones(3))
        try:
            assert not torch.equal(torch.rand(4), torch.rand(4))
        finally:
            monkeypatch.undo()
            TorchDispatchMode.__exit__(_get_current_dispatch_mode(), None, None, None)

    def test_a_method_other_than_forward(self):
        module = habits.stateful_modules()["schedule"]
        jax.jit(wrap(module.forward))(jnp.ones(3))
        jax.vmap(wrap(module.forward))(jnp.ones((2, 3)))
        assert module.steps == 3

    def test_gradients_that_the_function_accumulates(self):
        layer = torch.nn.Linear(2, 1)

        def accumulate(x):
            layer(x).backward()
            return layer.weight.grad[0]

        with pytest.raises(NotImplementedError, match="enable_grad"):
            wrap(accumulate)(jnp.ones(2))
        for total in (1, 2):
            close(jax.jit(wrap(torch.enable_grad()(accumulate)))(jnp.ones(2)), np.full(2, total))

    def test_weights_that_are_set_from_the_first_batch(self):
        class Centre(torch.nn.Linear):
            is_set = False

            def forward(self, x):
                if not self.is_set:
                    self.is_set, self.bias.data = True, -x.mean(0)
                return x + self.bias

        close(jax.jit(wrap(Centre(2, 2)))(ROWS[0]), ROWS[0] - ROWS[0].mean(0))

    def test_a_lazy_module_gets_the_weights_that_it_would_alone(self):
        torch.manual_seed(0)
        expected = torch.nn.LazyLinear(3)(torch.ones(2)).detach()
        torch.manual_seed(0)
        close(jax.jit(wrap(torch.nn.LazyLinear(3)))(jnp.ones(2)), expected)

    def test_attention_with_dropout_and_a_recurrent_layer(self):
        layer = torch.nn.TransformerEncoderLayer(2, 1, 4, batch_first=True)
        gru, before = torch.nn.GRU(2, 5, 2, dropout=0.5), torch.get_rng_state()
        assert jax.eval_shape(wrap(lambda x: gru(layer(x))[0]), ROWS).shape == (3, 4, 5)
        assert torch.equal(torch.get_rng_state(), before)


class TestThreads:
    def test_no_other_thread_draws_a_number_twice(self):
        drawn = []

        def noisy(x):
            with ThreadPoolExecutor(1) as pool:
                drawn.append(pool.submit(lambda: torch.randint(1 << 62, ()).item()).result())
            return torch.nn.functional.dropout(x, 0.5)

        for _ in range(3):
            y, gradient = jax.value_and_grad(jax.checkpoint(lambda x: wrap(noisy)(x).sum()))(ROWS)
            close(y, (gradient * ROWS).sum())
        assert len(set(drawn)) == len(drawn)

    @eager_and_jit
    def test_each_keeps_its_own_weights(self, stage):
        class Slow(torch.nn.Linear):
            def forward(self):
                time.sleep(0.01)
                return self.weight * 1

        module = Slow(1, 1, bias=False)
        f = stage(wrap(lambda w: torch.func.functional_call(module, {"weight": w}, ())))
        with ThreadPoolExecutor(3) as pool:
            found = pool.map(lambda w: f(jnp.full((1, 1), float(w))).item(), range(9))
            assert list(found) == list(range(9))

    @pytest.mark.slow
    @pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="it needs a timer")
    def test_an_interrupt_leaves_no_lock_held_and_gradients_on(self):
        """In a child, since an interrupt can leave JAX's own state in disorder."""
        code = """
            import signal, threading, jax, torch
            is_armed = False

            def interrupt(*_):
                if is_armed:
                    raise KeyboardInterrupt

            signal.signal(signal.SIGALRM, interrupt)
            eager, x = sw.wrap(torch.nn.Tanh(), inner="torch"), jax.numpy.zeros(2)
            for f in (eager, jax.jit(eager)):
                f(x)
                interrupts = 0
                for step in range(1, 200):
                    try:
                        is_armed = True
                        signal.setitimer(signal.ITIMER_REAL, step * 5e-6)
                        for _ in range(50):
                            f(x)
                        is_armed = False
                    except BaseException:  # in a callback, JAX makes an error of its own from it
                        is_armed = False
                        interrupts += 1
                signal.setitimer(signal.ITIMER_REAL, 0)
                (other := threading.Thread(target=f, args=(x,), daemon=True)).start()
                other.join(20)
                print(interrupts > 10, other.is_alive(), torch.is_grad_enabled())
        """
        assert in_child(code).stdout.splitlines() == ["True False True"] * 2


class TestTheLifeOfAGraph:
    @pytest.fixture
    def f(self):
        """It notes how many graphs are alive at each call."""
        self.alive, self.counts = weakref.WeakValueDictionary(), []

        def fn(x):
            self.counts.append(len(self.alive))
            self.alive[len(self.counts)] = y = x.exp()
            return y

        return wrap(fn, out_like=lambda x: x)

    @pytest.mark.parametrize(
        "program",
        [
            lambda f: lambda x: jax.vjp(f, x)[0],
            lambda f: lambda x: jax.vjp(jax.jit(f), x)[0],
            lambda f: jax.jit(lambda x: jax.vjp(f, x)[0]),
            lambda f: jax.grad(jax.jit(f)),
            lambda f: jax.jit(jax.grad(f)),
            lambda f: jax.jit(jax.hessian(f)),
        ],
    )
    def test_it_ends_with_its_pullback_or_its_program(self, f, program):
        run = program(f)
        for _ in range(3):
            assert run(0.0) == 1 and not self.alive
        assert self.counts == [0, 0, 0]

    def test_a_compiled_pullback_serves_any_number_of_times_and_in_any_order(self, f):
        pulls = [jax.vjp(compiled, float(x))[1] for compiled in [jax.jit(f)] for x in range(3)]
        close([pulls[x](1.0)[0] for x in (1, 0, 2, 1)], list(np.exp([1.0, 0, 2, 1])))
        assert self.counts == [0, 1, 2]

    @pytest.mark.parametrize("is_used", [True, False])
    def test_a_loop_of_training_steps_holds_one(self, f, is_used):
        def loss(x):
            return (f(x) if is_used else x * x), f(x)

        step = lambda _, x: x - jax.grad(loss, has_aux=True)(x)[0] / 9  # noqa: E731
        jax.jit(
            lambda x: jax.lax.while_loop(lambda c: c[0] < 5, lambda c: (c[0] + 1, step(*c)), (0, x))
        )(0.0)
        assert len(self.counts) >= 5 and max(self.counts) <= 1 and not self.alive

    def test_a_program_that_runs_from_c_frees_them_too(self):
        from strideway._autograd import graphs

        run, before = jax.jit(jax.grad(wrap(torch.sin))), set(graphs._alive)
        with ThreadPoolExecutor(3) as pool:
            close(list(pool.map(run, np.arange(9.0))), list(np.cos(np.arange(9.0))))
        assert set(graphs._alive) <= before

    def test_a_copy_of_a_pullback_that_is_gone_raises(self, f):
        pull = jax.tree_util.tree_map(np.array, jax.vjp(f, 0.0)[1])
        with pytest.raises(sw.ConversionError, match="has been freed"):
            pull(1.0)
