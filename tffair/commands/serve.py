"""Serve embed, verify and rescore over REST and gRPC, with MLServer."""

import importlib.util
from typing import Any

from tffair.calls import public
from tffair.commands import load
from tffair.console import say
from tffair.errors import TffairError
from tffair.serving.service import Service
from tffair.serving.settings import ServerSettings
from tffair.settings import clean_flags, options_of

SETTINGS = (ServerSettings, *load.SETTINGS)


@public
def serve(*, model: Any, verbose: bool = False, **flags: Any) -> None:
    """Runs until it is interrupted. Each keyword is the command's flag of that name."""
    flags = clean_flags(flags, SETTINGS)
    settings = ServerSettings.from_flags(flags)
    if importlib.util.find_spec("mlserver") is None:
        raise TffairError(
            "serve needs MLServer, in an environment without TensorFlow and with Python 3.10 to 3.12: "
            "pip install -r requirements-server.txt, and then pip install --no-deps tffair."
        )
    from tffair.serving import mlserver_runtime

    settings.require_free_ports()
    matcher = load.load(model, **{flag: flags[flag] for flag in flags.keys() & options_of(load.SETTINGS)})
    service = Service(matcher, settings.batch_size)
    say(f"Serving {matcher.model.name} at threshold {service.threshold:.8g}. Stop it with Ctrl-C.")
    mlserver_runtime.run(service, settings)
