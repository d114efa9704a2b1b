"""Showing an item as a picture, a sound, a table or plain text."""

import html
import io
import mimetypes
from collections.abc import Callable, Mapping
from pathlib import PurePath
from typing import Any

import ipywidgets
import pandas as pd
from matplotlib.figure import Figure

from bayesdyad.data.frames import PLAIN, html_table
from bayesdyad.errors import DataError, MissingFileError, ModelError, show

FEATURES = "features"
_IMAGE_LAYOUT = {"max_width": "100%", "object_fit": "contain"}


def make_renderer(render: Any) -> Callable[[Any, pd.Series], Any] | None:
    """Return what makes a widget of an item and its features."""
    if render is None:
        return None
    if isinstance(render, str) and render == FEATURES:
        return lambda _, features: make_widget(features)
    if callable(render):
        return lambda item, _: make_widget(render(item))
    if not isinstance(render, Mapping | pd.Series):
        raise ModelError(f'render= must be a function of an item, a dict by item or "features", not {show(render)}.')

    def look_up(item: Any, _: pd.Series) -> Any:
        if item not in render:
            raise DataError(f"render= has nothing for {show(item)}.")
        return make_widget(render[item])

    return look_up


def _load_media_widget(path: PurePath) -> Any:
    mime_type = mimetypes.guess_type(path.name)[0] or ""
    if not mime_type.startswith(("image/", "audio/")):
        raise DataError(f"{path} is not named as an image or a sound.")
    try:
        with open(path, "rb") as file:
            content = file.read()
    except FileNotFoundError as error:
        raise MissingFileError(f"There is no file {path}.") from error
    if mime_type.startswith("audio/"):
        return ipywidgets.Audio(value=content, format=mime_type.removeprefix("audio/"), autoplay=False, loop=False)
    return ipywidgets.Image(value=content, format=mime_type.removeprefix("image/"), layout=_IMAGE_LAYOUT)


def make_widget(thing: Any) -> Any:
    if isinstance(thing, ipywidgets.Widget):
        return thing
    if isinstance(thing, PurePath):
        return _load_media_widget(thing)
    if isinstance(thing, str):
        return ipywidgets.HTML(f'<div {PLAIN} style="white-space:pre-wrap;line-height:1.4">{html.escape(thing)}</div>')
    if isinstance(thing, Mapping | pd.Series):
        cells = {str(name): f"{value:g}" if isinstance(value, float) else str(value) for name, value in thing.items()}
        return ipywidgets.HTML(html_table("", cells))
    if isinstance(thing, Figure):
        thing.savefig(picture := io.BytesIO(), format="png", bbox_inches="tight")
        return ipywidgets.Image(value=picture.getvalue(), layout=_IMAGE_LAYOUT)
    output = ipywidgets.Output()
    output.append_display_data(thing)
    return output
