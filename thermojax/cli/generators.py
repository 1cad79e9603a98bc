"""The commands that generate, restore or edit face images."""

import argparse

from thermojax.cli.parsing import (
    Results,
    Subcommands,
    add_alignment,
    add_inputs,
    add_run,
    add_subcommand,
    yield_or_raise_incomplete,
)


def run_generate(flags: argparse.Namespace) -> Results:
    """Samples faces from a StyleGAN2, one for each seed."""
    from thermojax.pipelines.generation.generating import generate

    return generate(flags.run, flags.out, flags.count, flags.seed, flags.truncation)


def run_project(flags: argparse.Namespace) -> Results:
    """Projects each photograph's face into a StyleGAN2's W+ latent space."""
    from thermojax.pipelines.generation.generating import project

    results = project(
        flags.run, flags.inputs, flags.out, flags.detector, flags.landmarks, flags.steps
    )
    return yield_or_raise_incomplete(results, "projected")


def run_restore(flags: argparse.Namespace) -> Results:
    """Restores noisy photographs of faces. Some details of the result are generated."""
    from thermojax.pipelines.inference.photographs import restore

    results = restore(flags.run, flags.inputs, flags.out, flags.detector, flags.landmarks)
    return yield_or_raise_incomplete(results, "restored")


def run_edit(flags: argparse.Namespace) -> Results:
    """Edits a photograph's face, or a seed's, to follow a prompt.

    RUN is a styleclip run, or a StyleGAN2 run with a CLIP model given by --clip.
    """
    from thermojax.pipelines.generation.editing import edit, load_editor

    editor = load_editor(flags.run, flags.method, flags.clip, flags.identity, flags.steps)
    results = edit(
        editor, flags.prompt, flags.out, flags.inputs, flags.seed, flags.detector, flags.landmarks
    )
    return yield_or_raise_incomplete(results, "edited")


def run_synthesize(flags: argparse.Namespace) -> Results:
    """Builds a synthetic thermal face database, and first trains any missing stage.

    The same command resumes it.
    """
    from thermojax.pipelines.generation.synthesize import synthesize
    from thermojax.pipelines.settings import load_config

    yield synthesize(load_config(flags.config, flags.overrides), flags.out)


def add_subcommands(subcommands: Subcommands) -> None:
    generate_parser = add_subcommand(
        subcommands, "generate", run_generate, "generate runs/stylegan2 --count=64 --out=faces"
    )
    project_parser = add_subcommand(
        subcommands, "project", run_project, "project runs/stylegan2 me.jpg --out=codes"
    )
    restore_parser = add_subcommand(
        subcommands,
        "restore",
        run_restore,
        "restore runs/restorer noisy/ --detector=mtcnn --out=clean",
    )
    edit_parser = add_subcommand(
        subcommands,
        "edit",
        run_edit,
        'edit runs/styleclip --seed=7 --prompt="a face with glasses" --out=edits',
    )
    for parser in (generate_parser, project_parser, restore_parser, edit_parser):
        add_run(parser)
        parser.add_argument("--out", metavar="DIR", required=True)
    for parser in (project_parser, restore_parser):
        add_inputs(parser)
        add_alignment(parser)
    generate_parser.add_argument(
        "--count", type=int, default=16, help="the number of faces (default: 16)"
    )
    generate_parser.add_argument("--seed", type=int, default=0, help="the first seed (default: 0)")
    generate_parser.add_argument(
        "--truncation", type=float, default=0.7, help="0 is the mean face (default: 0.7)"
    )
    project_parser.add_argument(
        "--steps", type=int, default=300, help="optimization steps (default: 300)"
    )
    edit_parser.add_argument(
        "inputs", metavar="INPUT", nargs="*", help="a photograph or a directory"
    )
    edit_parser.add_argument(
        "--seed", type=int, action="append", default=[], help="the seed of a generated face to edit"
    )
    edit_parser.add_argument("--prompt", required=True)
    edit_parser.add_argument("--method", help="mapper, optimiser or directions")
    edit_parser.add_argument("--clip", metavar="RUN")
    edit_parser.add_argument(
        "--identity", metavar="RUN", help="a face embedding model, to preserve identity"
    )
    edit_parser.add_argument(
        "--steps", type=int, default=100, help="steps of the optimiser method (default: 100)"
    )
    add_alignment(edit_parser)

    parser = add_subcommand(
        subcommands, "synthesize", run_synthesize, "synthesize --config=synthesize --out=database"
    )
    parser.add_argument("--config", default="synthesize", help="--config.KEY=VALUE overrides a key")
    parser.add_argument("--out", metavar="DIR", required=True)
