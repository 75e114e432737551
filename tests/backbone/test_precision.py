import jax
import pytest
from safetensors.numpy import load_file

from georeason_jax import Backbone, InputError
from georeason_jax.backbone import precision
from georeason_jax.backbone.precision import Size, choose_plan, fit_accelerator

SMOLLM3 = Size(width=2048, neurons=11008, matrices=2_812_280_832, table=262_668_288, tied=True)


def card(gigabytes):
    """JAX takes three quarters of a card."""
    return 0.75 * gigabytes * 2**30


def test_the_config_gives_the_size_of_the_checkpoint(tiny_model):
    backbone = Backbone.load(tiny_model)
    size = Size.of(backbone.jax_engine.architecture, backbone._config.to_dict())
    tensors = load_file(tiny_model / "model.safetensors").values()
    assert size.checkpoint_bytes == 2 * sum(each.size for each in tensors if each.ndim == 2)


@pytest.mark.parametrize(
    ("gigabytes", "counts", "expected"),
    [
        (80, [1, 2, 4], ("bfloat16", 1, 16384, 8, 0)),
        (24, [1], ("bfloat16", 1, 16384, 8, 0)),
        (12, [1], ("bfloat16", 1, 8192, 4, 0)),
        (8, [1], ("int8", 1, 4096, 2, 0)),
        (8, [1, 2], ("bfloat16", 2, 8192, 4, 0)),
    ],
)
def test_a_small_card_gets_smaller_packs_then_shards_then_int8(gigabytes, counts, expected):
    assert fit_accelerator(SMOLLM3, ["bfloat16", "int8"], counts, card(gigabytes)) == expected


def test_what_fits_no_card_is_refused_and_a_set_precision_is_tried(monkeypatch, caplog):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(precision, "device_room", lambda: ([1], card(8)))
    with jax.default_matmul_precision("default"):
        assert choose_plan("it", SMOLLM3, "fastest", None).precision == "int8"
        assert "it does not fit in bfloat16, so it runs in int8" in caplog.text
        assert choose_plan("it", SMOLLM3, "bfloat16", None)[:3] == ("bfloat16", 1, 2048)
        assert "It may run out" in caplog.text
        monkeypatch.setattr(precision, "device_room", lambda: ([1], card(4)))
        with pytest.raises(InputError, match=r"needs 1\.6 GB more memory.*even in int8"):
            choose_plan("it", SMOLLM3, "auto", None)
