"""The public surface as plain data, so that a release's can be stored and compared with today's."""

import dataclasses
import inspect

import click

import bdkeras
import bdscreen
from bdkeras import cli
from bdkeras.config.resolving import resolve
from bdkeras.methods import METHODS, bases_of
from bdkeras.settings.recipes import flattened, shipped_recipes


def public_surface():
    from bdkeras import backbones, layers, methods, models

    surface = {}
    for module in (bdkeras, bdscreen, layers, models, methods, backbones):
        for name in module.__all__:
            surface[f"python {module.__name__}.{name}"] = _python(getattr(module, name))
    for name, command in cli.main.commands.items():
        surface[f"command {name}"] = dict(_flags(command))
    for name, method in METHODS.items():
        for text in (name, *(f"{name}:{part}" for part in (*bases_of(name), *method.variants))):
            surface[f"method {text}"] = _changes(resolve("abc-paper", {"method": text}), resolve("abc-paper", {}))
        scratch = resolve(None, {"method": name, "backbone": "wrn-28-2"})
        surface[f"settings {name}"] = _settings(scratch)
        if not method.needs_pixels:
            surface[f"settings {name}, pretrained"] = _changes(resolve(None, {"method": name}), scratch)
    for name in shipped_recipes():
        surface[f"recipe {name}"] = _settings(resolve(name, {}))
    return surface


def _python(thing):
    if not callable(thing):
        return {}
    if isinstance(thing, type) and issubclass(thing, Exception):
        return {"exit_status": thing.exit_status}
    entries = {}
    for place, parameter in enumerate(inspect.signature(thing).parameters.values()):
        position = place if parameter.kind == parameter.POSITIONAL_OR_KEYWORD else None
        entries[parameter.name] = [position, repr(parameter.default)]
    if dataclasses.is_dataclass(thing):
        entries |= {name: "property" for name, value in vars(thing).items() if isinstance(value, property)}
    return {name: entry for name, entry in entries.items() if not name.startswith("_")}


def _flags(command):
    for place, parameter in enumerate(command.params):
        if isinstance(parameter, click.Argument):
            yield f"argument {place}", [parameter.nargs, parameter.required]
        else:
            yield parameter.opts[0], [parameter.is_flag, parameter.multiple, parameter.required]
            for choice in getattr(parameter.type, "choices", ()):
                yield f"{parameter.opts[0]} {choice}", parameter.default == choice


def _settings(settings):
    return dict(flattened(settings.as_recipe()))


def _changes(settings, reference):
    before = _settings(reference)
    return {key: value for key, value in _settings(settings).items() if before.get(key, "absent") != value}
