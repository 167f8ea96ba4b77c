"""Serve embed, verify and rescore over REST and gRPC, and with a gallery also search, enrol and erase."""

import importlib.util
from collections.abc import Mapping
from typing import Any

from tffair.calls import public
from tffair.commands import load
from tffair.commands.load_gallery import load_gallery
from tffair.console import say
from tffair.deploy.server import access
from tffair.deploy.server.gallery_service import GalleryService
from tffair.deploy.server.service import Service
from tffair.deploy.server.settings import ServerSettings
from tffair.errors import InputError, TffairError
from tffair.gallery.galleries import IndexSettings
from tffair.gallery.stores.registry import TableSettings, is_room_for_a_store, is_store
from tffair.gallery.threshold import FpirSettings
from tffair.inference.settings import ForceSettings, ModelSettings
from tffair.settings import clean_flags, flags_among, options_of, refuse_flags

# A search takes no --threshold here, since one for pairs would let far more impostors through.
_GALLERY_SETTINGS = (FpirSettings, TableSettings, IndexSettings)
SETTINGS = (ServerSettings, *_GALLERY_SETTINGS, *load.SETTINGS)
_EXTRA = ("aiohttp", "grpc", "multipart", "psutil")


@public
def serve(
    *,
    model: Any,
    gallery: Any = None,
    strangers: Any = None,
    token_file: Any = None,
    verbose: bool = False,
    **flags: Any,
) -> None:
    """Runs until it is interrupted. Each keyword is the command's flag of that name."""
    flags = clean_flags(flags, SETTINGS)
    settings = ServerSettings.from_flags(flags)
    token = access.read_token(token_file)
    if token is None and not settings.is_loopback():
        raise access.missing_token(f"--host={settings.host} can be reached from other machines, so it")
    _check_gallery(gallery, strangers, flags, has_token=token is not None)
    if not all(map(importlib.util.find_spec, _EXTRA)):
        raise TffairError(
            "serve needs the server extra: pip install 'tffair[server]'. Without TensorFlow, install "
            "requirements-serving.txt again."
        )
    from tffair.deploy.server import running

    addresses = settings.usable_addresses()
    service = Service(load.load(model, **flags_among(load.SETTINGS, flags)))
    say(f"Serving {service.matcher.model.name} at threshold {service.threshold:.8g}.")
    served_gallery = None
    if gallery is not None:
        own = flags_among([*_GALLERY_SETTINGS, ForceSettings, ModelSettings], flags)
        opened = load_gallery(gallery, model=model, strangers=strangers, **own)
        served_gallery = GalleryService(service, opened)
    running.run(service, served_gallery, access.Access(token, settings.host), settings, addresses)


def _check_gallery(gallery: Any, strangers: Any, flags: Mapping[str, Any], has_token: bool) -> None:
    if gallery is None:
        given = {**flags} if strangers is None else {**flags, "strangers": strangers}
        refuse_flags(given, [*options_of(_GALLERY_SETTINGS), "strangers"], "without --gallery")
    elif not has_token:
        raise access.missing_token("--gallery")
    elif not (is_store(gallery) or is_room_for_a_store(gallery)):
        raise InputError("--gallery must be one that enrol made, or a new folder. Give these faces to enrol.")
