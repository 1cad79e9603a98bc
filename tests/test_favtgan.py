import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import thermojax
from thermojax.methods.contract import LabelCounts
from thermojax.methods.favtgan import VARIANTS
from thermojax.methods.registry import build_method
from thermojax.pipelines.settings import flatten_settings

KEY = jax.random.key(0)


def build_variant(variant, *overrides):
    config = thermojax.load_config("favtgan:paper", [f"variant={variant}", *overrides])
    return build_method(flatten_settings(config), LabelCounts())


def draw_batch(size, count=3):
    random = np.random.default_rng(0)
    visible, thermal = (random.uniform(-1, 1, (count, size, size, c)).astype("f") for c in (3, 1))
    return {"visible": visible, "thermal": thermal, "sensor": np.arange(count, dtype="i") % 2}


def draw_state(method, batch):
    random = np.random.default_rng(1)
    shapes = jax.eval_shape(method.init_state, KEY, batch)
    state = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)

    def draw_weights(leaf):
        return random.normal(0, 0.05, leaf.shape).astype("f")

    return state | {net: jax.tree.map(draw_weights, shapes[net]) for net in "gd"}


@pytest.mark.parametrize(
    ("variant", "counts"),
    [
        ("baseline", (54_536_195, 3_817_410)),
        ("no_noise", (54_536_195, 3_817_410)),
        ("noisy_labels", (54_536_195, 3_554_242)),
        ("gaussian", (54_539_267, 3_554_242)),
        ("pix2pix", (54_404_099, 2_767_808)),
    ],
)
def test_paper_has_the_released_parameter_counts(variant, counts):
    state = jax.eval_shape(build_variant(variant).init_state, KEY, draw_batch(256, 1))
    assert tuple(sum(x.size for x in jax.tree.leaves(state[net])) for net in "gd") == counts


@pytest.mark.parametrize("variant", VARIANTS)
def test_networks_losses_and_gradients_agree_with_pytorch(variant):
    torch = pytest.importorskip("torch")
    import torch_favtgan

    size = 64
    width = 32  # Wide enough for the Winograd lowering.
    method = build_variant(variant, f"model.width={width}", "model.dropout=0")
    batch = draw_batch(size, 4)
    state = draw_state(method, batch)
    draws = method.draw(batch, KEY)
    torch_trainer = torch_favtgan.Trainer(variant, size, width, dropout=0)
    pairs = torch_favtgan.pair_parameters(torch_trainer, state)
    assert len(pairs) == len(list(torch_trainer.parameters()))
    for parameter, value in pairs:
        parameter.data.copy_(torch.tensor(value))

    def convert_to_nchw(x):
        return torch.tensor(np.asarray(x)).permute(0, 3, 1, 2)

    def assert_close(actual, expected):
        np.testing.assert_allclose(actual, expected.detach(), atol=1e-4, rtol=0)

    visible = convert_to_nchw(batch["visible"])
    thermal = convert_to_nchw(batch["thermal"].repeat(3, -1))
    label, sensor = (torch.tensor(np.asarray(x)).long() for x in (draws.label, batch["sensor"]))
    noise = convert_to_nchw(draws.noise) if variant == "gaussian" else None

    @jax.jit
    def run_networks(state, batch):
        fake = method.generator.apply({"params": state["g"]}, batch["visible"], *draws[:2])
        return fake, *method.discriminator.apply(
            {"params": state["d"]}, fake, batch["visible"], draws.label
        )

    fake, patches, logits = run_networks(state, batch)
    assert_close(convert_to_nchw(fake), torch_trainer.generator(visible, label, noise))
    expected_patches, expected_logits = torch_trainer.discriminator(
        convert_to_nchw(fake), visible, label
    )
    assert_close(convert_to_nchw(patches), expected_patches)
    if variant != "pix2pix":
        assert_close(logits, expected_logits)

    new_state, terms = jax.jit(method.step)(state, {}, batch, KEY)
    expected_terms = torch_trainer.step(visible, thermal, sensor, label, noise)
    assert terms.keys() == expected_terms.keys()
    for name, value in terms.items():
        assert_close(value, expected_terms[name])
    # After one step, Adam's first moment is half the gradient.
    moments = {net: new_state[f"{net}_adam"][0].mu for net in "gd"}
    for parameter, moment in torch_favtgan.pair_parameters(torch_trainer, moments):
        error = np.linalg.norm(2 * moment - parameter.grad.numpy())
        # Rounding flips a few ReLUs, so float32 gradients agree only to this tolerance.
        assert error < 0.05 * parameter.grad.norm() + 1e-4


def test_every_loss_term_has_a_gradient():
    method = build_variant("baseline", "model.width=2")
    batch = draw_batch(32)
    state = draw_state(method, batch)
    draws = method.draw(batch, KEY)
    jacobian = jax.jit(jax.jacrev(lambda g, d: method.losses(g, d, batch, draws), (0, 1)))
    for name, (g_gradient, d_gradient) in jacobian(state["g"], state["d"]).items():
        gradient = g_gradient if name.startswith("g_") else d_gradient
        assert max(float(jnp.abs(x).max()) for x in jax.tree.leaves(gradient)) > 0, name


@pytest.mark.parametrize(
    ("variant", "rate", "expected_error_rate"),
    [("baseline", 1, 0.5), ("noisy_labels", 0.4, 0.2), ("no_noise", 1, 0), ("gaussian", 1, 0)],
)
def test_label_noise_depends_on_the_variant(variant, rate, expected_error_rate):
    batch = draw_batch(1, 4000)
    draws = build_variant(variant, f"label_noise={rate}", "noise_scale=0.5").draw(batch, KEY)
    assert np.mean(draws.label != batch["sensor"]) == pytest.approx(expected_error_rate, abs=0.03)
    assert draws.noise.std() == pytest.approx(0.5, abs=0.02)


def test_bfloat16_keeps_float32_state_and_similar_losses():
    method = build_variant("gaussian", "model.width=4", "model.dropout=0")
    batch = draw_batch(48)
    state = draw_state(method, batch)
    exact = jax.jit(method.losses)(state["g"], state["d"], batch, method.draw(batch, KEY))
    new_state, terms = jax.jit(method.replace(dtype=jnp.bfloat16).step)(state, {}, batch, KEY)
    assert {leaf.dtype for leaf in jax.tree.leaves((new_state["g"], new_state["d"], terms))} == {
        np.dtype("f")
    }
    for name in ("g_loss", "d_loss"):
        assert 0 < abs(terms[name] / exact[name] - 1) < 0.05


def test_loop_and_its_benchmark_run_without_tensorflow():
    blocked_modules = "tensorflow", "tensorflow_datasets", "clu", "grain", "ml_collections", "cv2"
    script = (
        f"import sys; sys.modules.update(dict.fromkeys({blocked_modules}));"
        "sys.path.append('benchmarks');"
        "import loop_overhead; print(loop_overhead.measure_overhead_ms(0.1) > 0)"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout.strip() == "True", result.stderr
