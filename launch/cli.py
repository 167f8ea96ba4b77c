"""What the commands share: absl flags made from the settings, and short errors."""

import contextlib
import importlib
import io
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from absl import flags

from launch import help_text
from tffair.console import printing, quiet_libraries
from tffair.errors import TffairError
from tffair.redaction import redact
from tffair.settings import Option, Settings, options_of

# TensorFlow reads this on import. Set it to 0 to see TensorFlow's own log.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

Groups = Iterable[type[Settings]]

# The help of the flags that several commands share, and that are no settings.
MODEL_HELP = (
    "A run, an export, an .onnx or .keras file, a SavedModel, or the folder of an insightface pack. "
    "The names sface, auraface and hf://OWNER/REPO/FILE.onnx are downloaded."
)
IMAGES_HELP = "An image, a list of paths, a folder of images, a CSV manifest, a RecordIO set, or synthetic."
STORE_HELP = "A folder for FAISS, or a database with pgvector, such as postgresql://user@host/database."

FAILED = 3  # The command worked, and what it judged did not pass.
_INTERRUPTED = 130  # What a shell reports after Ctrl-C.
_DEFINE: dict[type, Callable[..., object]] = {
    bool: flags.DEFINE_bool,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    str: flags.DEFINE_string,
}


def command_line(name: str, example: str, sections: help_text.Sections, **options: Any) -> Callable[..., int]:
    """The `main` of the command in `tffair.commands.NAME`, which is imported only when it is called.

    `--help` shows the `example`, and the flags that most people need, in `sections`. `run` has the `options`.
    """

    def main(argv: Sequence[str] | None = None) -> int:
        with _starting(name):
            module = importlib.import_module(f"tffair.commands.{name}")
        command = getattr(module, name)
        help = help_text.Help(name, str(module.__doc__).strip(), example, sections)
        return run(command, argv, help=help, settings=module.SETTINGS, **options)

    return main


@contextlib.contextmanager
def _starting(command: str) -> Iterator[None]:
    """For a command's imports, which take seconds.

    Ctrl-C ends the process at once. As an exception, a library might swallow it or call it a failed import.
    """

    def stop(*_: object) -> None:
        print(f"tffair {command}: interrupted.", file=sys.stderr, flush=True)
        os._exit(_INTERRUPTED)

    with contextlib.ExitStack() as undo:
        is_usual = signal.getsignal(signal.SIGINT) is signal.default_int_handler
        if is_usual and threading.current_thread() is threading.main_thread():
            undo.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, stop))
        try:
            yield
        except TffairError as error:
            sys.exit(f"tffair {command}: {error}")
        except ModuleNotFoundError as error:
            if error.name != "tensorflow":
                raise
            sys.exit(f"tffair {command} needs TensorFlow. Install tffair with its dependencies.")


def status_of_run(report: Mapping[str, Any]) -> int:
    return FAILED if report.get("do_not_deploy") else 0


def _define(option: Option, values: flags.FlagValues) -> None:
    doc = option.doc
    if option.choices is not None:
        doc += f" {'Any' if option.many else 'One'} of: {', '.join(option.choices)}."
    if option.default not in (None, ()):
        doc += f" Default: {','.join(map(str, option.default)) if option.many else option.default}."
    _DEFINE[str if option.many else option.kind](option.flag, None, doc, flag_values=values)


def _peek(argv: Sequence[str], names: Iterable[str]) -> dict[str, str | None]:
    """The values of these flags alone, which may stand in a flagfile."""
    values = flags.FlagValues()
    for name in names:
        flags.DEFINE_string(name, None, "", flag_values=values)
    values(["", *argv], known_only=True)
    return values.flag_values_dict()


def _method_flags(options: Mapping[str, Option], named: str | None) -> help_text.Sections:
    """Those of the `named` methods, or of all, if the command trains."""
    if "method" not in options:
        return {}
    from tffair.commands.train import method_flags

    return method_flags(named)


def run(
    command: Callable[..., object],
    argv: Sequence[str] | None,
    *,
    help: help_text.Help,
    settings: Groups | Callable[[Mapping[str, Any]], Groups],
    paths: Mapping[str, str],
    required: Sequence[str] = (),
    status: Callable[[Any], int] = lambda result: 0,
    arguments: str | None = None,
) -> int:
    """Calls `command` with the flags that were given, and returns the exit status.

    `paths` maps the flags that are not settings to their help. Where plug-ins add flags, `settings` is a
    function of `--plugins` and the paths. `status` judges the command's result. `arguments` is the keyword
    that takes whatever is no flag.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A group's name may not fit the console's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    name = f"tffair {help.command}"
    argv = list(sys.argv[1:] if argv is None else argv)
    values = flags.FlagValues()
    quiet_libraries()
    try:
        for flag, doc in paths.items():
            text = f"{doc} Required." if flag in required else doc
            flags.DEFINE_string(flag, None, text, flag_values=values)
        groups = settings(_peek(argv, ["plugins", *paths])) if callable(settings) else settings
        options = options_of(groups)
        for option in options.values():
            _define(option, values)
        texts = {flag: values[flag].help for flag in values}
        if "--helpfull" in argv:
            print(help.full(texts, options, _method_flags(options, None)))
            return 0
        if {"-h", "-help", "--help", "--helpshort"} & set(argv):
            named = _peek(argv, ["method"])["method"] or ""
            print(help.short(texts, _method_flags(options, named)))
            return 0
        if (stray := values([name, *argv])[1:]) and arguments is None:
            raise flags.Error(f"Unexpected argument {stray[0]!r}. Write flags as --name=value.")
        given = {flag: values[flag].value for flag in values if values[flag].present}
        for flag in (*required, *(given.keys() & paths.keys())):
            if not given.get(flag):
                raise flags.Error(f"--{flag} is needed: {paths[flag]}")
        with printing(as_command=True):
            return status(command(**given, **({arguments: stray} if arguments else {})))
    except (flags.Error, TffairError, OSError) as error:
        print(f"{name}: {redact(str(error))}", file=sys.stderr)
        return 2 if isinstance(error, flags.Error) else 1
    except MemoryError as error:
        print(f"{name}: There is not enough memory. {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(f"{name}: interrupted.", file=sys.stderr)
        return _INTERRUPTED
