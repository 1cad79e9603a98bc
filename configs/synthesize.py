"""A synthetic thermal face database: each identity unedited, and in five styles of six attributes.

    thermojax synthesize --config=configs/synthesize.py --out=DIR
    thermojax synthesize --config=configs/synthesize.py:paper --out=DIR    3,327 identities

It trains a small run for each of `uses` that is empty. docs/synthesis.md explains the keys.
"""

from ml_collections import ConfigDict

from thermojax.configs import styleclip
from thermojax.pipelines.settings import validate_preset


def get_config(preset: str = "") -> ConfigDict:
    validate_preset(preset, "paper")
    shared = styleclip.get_config()
    config = ConfigDict({"name": "", "method": "synthesize", "seed": 0, "prompts": shared.prompts})
    config.data = {
        key: shared.data[key] for key in ("source", "manual_dir", "test_subjects", "split_by")
    }
    config.uses = {"editor": "", "translator": "", "classifier": ""}
    config.update(identities=200, photographs="", detector="", truncation=0.7, editing="mapper")
    config.update(styles=5, tries=20, candidates=20)
    if preset == "paper":
        config.update(identities=3327, editing="optimiser")
    return config
