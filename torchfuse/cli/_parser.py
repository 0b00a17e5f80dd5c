"""The commands and their flags."""

from argparse import ArgumentParser, ArgumentTypeError
from importlib.metadata import version
from pathlib import Path

from torchfuse import _options


def build() -> ArgumentParser:
    parser = ArgumentParser(prog="torchfuse", description="Make super-resolution output both faithful and sharp.")
    parser.add_argument("--version", action="version", version=f"torchfuse {version('torchfuse')}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    _demo(commands.add_parser("demo", help="fuse a simulated pair and draw the outcome"))
    _fuse(commands.add_parser("fuse", help="fuse two images or two folders"))
    train = commands.add_parser("train", help="train weights").add_subparsers(required=True, metavar="WHAT")
    _train_gate(train.add_parser("gate", help="the adaptive method's gate"))
    fetch = commands.add_parser("fetch", help="download optional weights ahead of time")
    fetch.add_argument("--fgresq", action="store_true", help="FGResQ too, not only the face detector")
    fetch.set_defaults(command="fetch")
    return parser


def _demo(parser: ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", type=Path, default=Path("torchfuse-demo"), metavar="DIR", help="default: %(default)s"
    )
    _finish(parser, "demo")


def _fuse(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("struct", type=Path, metavar="STRUCT", help="the faithful image, or a folder of them")
    add("prc", type=Path, metavar="PRC", help="the sharp image, or a folder with the same names")
    add("-o", "--output", type=Path, required=True, metavar="OUT", help="an image or a folder")
    add("--method", choices=_options.METHODS, default="adaptive", help="adaptive is ours, and the default")
    add("--detail", type=float, help="0 is STRUCT, 0.5 the default, 1 keeps the most of PRC")
    add("--mask", type=Path, help="an image, or a folder of them: white pins the result to STRUCT")
    add("--faces", choices=_options.FACES, default="auto", help="default: fgresq for paper, else off")
    add("--face-restorer", type=Path, metavar="FILE", help="a GFPGAN checkpoint, to restore the faces of PRC first")
    add("--face-tile", type=_positive, metavar="PIXELS", help="also search tiles, such as 512, for small faces")
    add("--gate", type=Path, metavar="FILE", help="weights from `torchfuse train gate`")
    add("--backend", choices=_options.BACKENDS, default="auto", help="default: Triton on CUDA, else torch")
    add("--overwrite", action="store_true", help="replace outputs that exist")
    _finish(parser, "fuse")


def _train_gate(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("folders", type=Path, nargs="+", metavar="STRUCT PRC HR", help="three folders for each pair of models")
    add("-o", "--output", type=Path, required=True, metavar="FILE", help="the .safetensors file to write")
    add("--tune", action="store_true", help="start from the shipped weights, not from random ones")
    add("--steps", type=_positive, help=f"default: {_options.TRAINING_STEPS}, or {_options.TUNING_STEPS} with --tune")
    add("--seed", type=int, default=0, help="default: %(default)s")
    add("--overwrite", action="store_true", help="replace FILE if it exists")
    _finish(parser, "train_gate")


def _finish(parser: ArgumentParser, command: str) -> None:
    parser.add_argument("--device", help="such as cpu or cuda:1; default: cuda where there is one")
    parser.set_defaults(command=command)


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"must be a whole number from 1, but got {text!r}")
    return int(text)
