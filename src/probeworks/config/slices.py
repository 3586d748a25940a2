"""A rule's slice of the settings. Its job is given nothing else, so no other setting can change its result."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar, get_origin

from probeworks.config.base import Settings, sections_in

Section = TypeVar("Section", bound=Settings)


def _taken(settings: Any, keys: list[list[str]]) -> Any:
    if settings is None:
        return None
    if isinstance(settings, list):
        return [_taken(item, keys) for item in settings]
    if isinstance(settings, dict):
        return {name: _taken(item, keys) for name, item in settings.items()}
    whole = settings.model_dump(include={key[0] for key in keys if len(key) == 1})
    for name in dict.fromkeys(key[0] for key in keys if key[0] not in whole):
        whole[name] = _taken(getattr(settings, name), [key[1:] for key in keys if key[0] == name])
    return whole


def take(settings: Settings, keys: Iterable[str]) -> dict[str, Any]:
    """The named settings, nested as in a study file. `transfer.too_long` is that key of every transfer set."""
    return _taken(settings, [key.split(".") for key in keys])


def _restored(annotation: Any, value: Any) -> Any:
    section = next(sections_in(annotation), None)
    if section is None or not isinstance(value, list | dict):
        return value
    if isinstance(value, list):
        return [_restored(section, item) for item in value]
    if get_origin(annotation) is dict:
        return {name: _restored(section, item) for name, item in value.items()}
    return only(section, value)


def only[Section: Settings](kind: type[Section], values: Mapping[str, Any]) -> Section:
    """A section that holds what `take` gave, and no defaults: reading any other setting is an AttributeError."""
    fields = {name: _restored(kind.model_fields[name].annotation, value) for name, value in values.items()}
    section = kind.model_construct(**fields)
    for name in kind.model_fields.keys() - fields.keys():
        vars(section).pop(name, None)
    return section
