"""The configs of the small default models for a config's empty `uses.*` keys."""

from ml_collections import ConfigDict

from thermojax.pipelines.settings import Settings, load_config

_VISIBLE_VIEW = "data.view=visible"
_FACE_CROP = ("data.size=32", "data.context=1.1")
# For each role: the base config, the keys inherited in addition to `_DATA_KEYS`, and overrides.
_ROLE_CONFIGS = {
    "landmarks": ("landmarks", (), (_VISIBLE_VIEW, "train.steps=1500")),
    # It evaluates a generator trained against the model above, so its seed and width differ.
    "judge": ("landmarks", (), (_VISIBLE_VIEW, "train.steps=1500", "seed=1", "model.width=12")),
    "detector": ("detector", (), (_VISIBLE_VIEW, "train.steps=600")),
    "generator": ("stylegan2", ("data.view",), ("train.steps=20000", "train.validate_every=2000")),
    "clip": ("clip", ("data.view",), ()),
    "identity": (
        "facenet:best",
        ("data.view",),
        (
            "data.size=32",
            "model.stride=1",
            "model.width=8",
            "model.sharpen=False",
            "train.steps=2000",
            "data.invented=0",
        ),
    ),
    "editor": ("styleclip", ("prompts",), ()),
    "translator": ("gnr:paired", (), _FACE_CROP),
    "classifier": (
        "classifier",
        (),
        (
            *_FACE_CROP,
            "model.architecture=anunet",
            "model.width=16",
            "model.stride=1",
            "model.depth=1",
            "train.steps=3000",
            "train.learning_rate=0.005",
        ),
    ),
}
_DATA_KEYS = ("data.source", "data.manual_dir", "data.test_subjects", "data.split_by")


def create_auxiliary_config(role: str, settings: Settings) -> ConfigDict:
    """Returns the default config of `uses.ROLE`, with the data and splits of `settings`."""
    name, inherited_keys, overrides = _ROLE_CONFIGS[role]
    inherited_overrides = [f"{key}={settings[key]}" for key in _DATA_KEYS + inherited_keys]
    return load_config(
        name,
        [
            *overrides,
            *inherited_overrides,
            f"report.subjects={settings.get('report.subjects', '')}",
        ],
    )
