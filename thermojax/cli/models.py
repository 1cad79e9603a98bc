"""The commands that evaluate, apply, export or import a model."""

import argparse

from thermojax.cli.parsing import (
    Results,
    Subcommands,
    add_inputs,
    add_manual_dir,
    add_run,
    add_subcommand,
    yield_or_raise_incomplete,
)


def run_eval(flags: argparse.Namespace) -> Results:
    """Evaluates a run on test data, and compares it with trivial baselines.

    Records that the run trained on are excluded.
    """
    from thermojax.pipelines.runs.evaluate import evaluate

    yield evaluate(flags.run, flags.data, flags.manual_dir, flags.perceptual, flags.lpips)


def run_translate(flags: argparse.Namespace) -> Results:
    """Translates visible images into generated thermal images of the same size.

    They are PNG files, or float TIFF files for a model trained in degrees Celsius. RUN may be an
    exported .onnx file, and an INPUT may be a video.
    """
    from thermojax.pipelines.inference.translate import translate_each

    results = translate_each(
        flags.run, flags.inputs, flags.out, flags.sensor, flags.seed, flags.style
    )
    return yield_or_raise_incomplete(results, "translated")


def run_export(flags: argparse.Namespace) -> Results:
    """Exports a model to ONNX, and checks the file against JAX."""
    from thermojax.pipelines.exporting.export import export

    yield export(flags.run, flags.out, flags.seed)


def run_import(flags: argparse.Namespace) -> Results:
    """Converts a PyTorch checkpoint to a model, without running any code in it.

    The config specifies the architecture. The result can be used as a RUN or as init_from.
    """
    from thermojax.pipelines.runs.import_weights import import_weights
    from thermojax.pipelines.settings import load_config

    yield import_weights(load_config(flags.config, flags.overrides), flags.file, flags.out)


def add_subcommands(subcommands: Subcommands) -> None:
    example = "import vggface2.pt --config=facenet:paper --config.data.size=160 --out=vggface2"
    parser = add_subcommand(subcommands, "import", run_import, example)
    parser.add_argument(
        "file", metavar="FILE", help="the checkpoint; for CLIP, a directory or a Hugging Face name"
    )
    parser.add_argument("--config", required=True, help="--config.KEY=VALUE overrides a key")
    parser.add_argument("--out", metavar="DIR", required=True)

    parser = add_subcommand(
        subcommands, "eval", run_eval, "eval runs/favtgan-1a2b3c4d --data=my_pairs"
    )
    add_run(parser)
    parser.add_argument("--data", metavar="SOURCE", help="default: the run's own source")
    add_manual_dir(parser)
    parser.add_argument(
        "--perceptual", action="store_true", help="adds FID, KID and a VGG distance"
    )
    parser.add_argument(
        "--lpips", metavar="FILE", help="LPIPS's vgg.pth, which turns the VGG distance into LPIPS"
    )

    parser = add_subcommand(
        subcommands, "export", run_export, "export runs/favtgan-1a2b3c4d --out=model.onnx"
    )
    add_run(parser)
    parser.add_argument("--out", metavar="FILE.onnx", required=True)
    parser.add_argument(
        "--seed", type=int, default=0, help="the seed of the noise or style (default: 0)"
    )

    example = "translate runs/favtgan-1a2b3c4d photos/ --out=thermal"
    parser = add_subcommand(subcommands, "translate", run_translate, example)
    add_run(parser)
    add_inputs(parser)
    parser.add_argument("--out", metavar="DIR", required=True)
    parser.add_argument(
        "--style", metavar="FILE", help="a thermal image whose style GANs N' Roses copies"
    )
    parser.add_argument("--sensor", help="the sensor to imitate; default: the model's first")
    parser.add_argument(
        "--seed", type=int, default=0, help="the seed of the noise or style (default: 0)"
    )
