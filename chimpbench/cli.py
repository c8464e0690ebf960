"""The `chimpbench` command."""

import argparse
import gc
import io
import sys
from collections.abc import Sequence
from importlib import metadata, resources
from itertools import takewhile

import chimpbench
from chimpbench.errors import InputError

COMMANDS = [
    *("demo", "import", "check", "train", "evaluate", "report", "predict", "analyze", "export"),
    *("embed", "search", "propose", "track", "render", "autolabel", "compose"),
    *("review", "calibrate", "agreement"),
]
# The plain names are reserved, or are no verbs.
FUNCTION_NAMES = {"import": "import_annotations", "report": "make_report", "agreement": "measure_agreement"}
MULTIRUN_FUNCTION_NAMES = {"train": "sweep", "evaluate": "evaluate_each"}
INFO_TOPICS = ["all", "config", "defaults", "defaults-tree", "plugins", "searchpath"]
EXIT_FAILED = 1
EXIT_BAD_INPUT = 2
EXIT_INTERRUPTED = 130


def run() -> None:
    """Run the console script, and exit with its status."""
    # Importing torch creates a million permanent objects. Searching them for garbage takes seconds.
    gc.set_threshold(200_000)
    status = main()
    gc.freeze()
    sys.exit(status)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a label that the terminal cannot show is no error
    options, remaining = _build_parser().parse_known_args(arguments)
    try:
        result = _run_command(options, [*options.overrides, *remaining])
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return EXIT_BAD_INPUT
    except OSError as error:
        print(f"error: {error}", file=sys.stderr)
        return EXIT_FAILED
    except KeyboardInterrupt:
        print("Interrupted. Run the same command again to continue.", file=sys.stderr)
        return EXIT_INTERRUPTED
    return EXIT_FAILED if getattr(result, "failed", None) else 0


def _run_command(options: argparse.Namespace, overrides: list[str]) -> object:
    from chimpbench.config.composition import ConfigSource
    from chimpbench.config.inspection import print_config, print_info

    source = ConfigSource(options.config_dir, options.config_path, options.config_name)
    if options.cfg:
        print_config(options.command, overrides, source, options.cfg, options.package, options.resolve)
        return None
    if options.resolve or options.package:
        raise InputError("--resolve and --package need --cfg job.")
    if options.info:
        print_info(options.command, overrides, source, options.info)
        return None
    function_names = MULTIRUN_FUNCTION_NAMES if options.multirun else FUNCTION_NAMES
    function = getattr(chimpbench, function_names.get(options.command, options.command))
    return function(*overrides, config_dir=source)


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="chimpbench",
        description="Find animal behaviour in field audio and video.",
        epilog="`chimpbench COMMAND --help` shows examples. To see it all work: chimpbench demo out=demo",
    )
    parser.add_argument("--version", action="version", version=metadata.version("chimpbench"))
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name in COMMANDS:
        introduction, config_text = _read_help_text(name)
        command = subparsers.add_parser(
            name,
            usage="%(prog)s [options] [key=value ...]",
            help=introduction.splitlines()[0],
            description=introduction,
            epilog=f"settings and their defaults:\n{config_text}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        command.set_defaults(multirun=False)
        command.add_argument("overrides", nargs="*", metavar="key=value", help="Hydra overrides")
        if name in MULTIRUN_FUNCTION_NAMES:
            command.add_argument("-m", "--multirun", action="store_true", help="sweep over a,b,c values")
        elif name in ("predict", "embed"):  # Hydra users add it to any launcher, out of habit
            command.add_argument("-m", "--multirun", action="store_true", help=argparse.SUPPRESS)
        _add_hydra_flags(command)
    return parser


def _add_hydra_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-cd", "--config-dir", metavar="DIR", help="add the config files in DIR to the groups"
    )
    parser.add_argument("-cp", "--config-path", metavar="DIR", help="read the primary config from DIR")
    parser.add_argument("-cn", "--config-name", metavar="NAME", help="its name; `config` replays a run")
    parser.add_argument("-c", "--cfg", choices=["job", "hydra", "all"], help="print the config and exit")
    parser.add_argument("--resolve", action="store_true", help="with --cfg: resolve interpolations")
    parser.add_argument("-p", "--package", metavar="KEY", help="with --cfg: print only this node")
    parser.add_argument(
        "-i",
        "--info",
        nargs="?",
        const="all",
        choices=INFO_TOPICS,
        help="print how Hydra composes the config",
    )


def _read_help_text(command: str) -> tuple[str, str]:
    """Return the opening comment of a command's config file, and the rest of that file."""
    text = resources.files("chimpbench.conf").joinpath(f"{command}.yaml").read_text(encoding="utf-8")
    lines = text.replace("%", "%%").splitlines()
    comment_lines = list(takewhile(lambda line: line.startswith("#"), lines))
    introduction = "\n".join(line[2:] for line in comment_lines)
    return introduction, "\n".join(f"  {line}" for line in lines[len(comment_lines) :])
