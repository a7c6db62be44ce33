"""Describes Python objects as plain data, and says which uses of a description no longer work."""

import builtins
import inspect
import json
import typing
from types import UnionType

from pydantic import BaseModel

from tests.compat import schemas

_NAMED = ("POSITIONAL_OR_KEYWORD", "KEYWORD_ONLY")
_PLACED = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
_PROTOCOLS = (
    *("__enter__", "__exit__", "__aenter__", "__aexit__", "__iter__", "__aiter__"),
    *("__len__", "__bool__", "__getitem__"),
)


def describe(value, public):
    """`public` maps dotted names to objects. A class's bases are known by those names."""
    if typing.is_typeddict(value):
        keys = value.__required_keys__, value.__optional_keys__
        return {"keys": sorted(keys[0] | keys[1]), "required_keys": sorted(keys[0])}
    if typing.get_origin(value) is typing.Literal:
        return {"choices": list(typing.get_args(value))}
    if typing.get_origin(value) in (UnionType, typing.Union):
        members = typing.get_args(value)
        return {"choices": [name for name, each in public.items() if each in members]}
    if inspect.isclass(value):
        return _describe_class(value, public)
    if inspect.isfunction(value):
        return _describe_function(value)
    return {"keys": sorted(value)} if isinstance(value, dict) else {}


def describe_instance(instance):
    names = {*getattr(instance, "__dict__", ()), *_member_names(type(instance))}
    members = {name: _describe_member(type(instance), name) for name in sorted(names)}
    return {"members": {name: each for name, each in members.items() if _is_public(name)}}


def _describe_class(cls, public):
    if issubclass(cls, BaseModel):
        names = _member_names(cls) - _member_names(BaseModel)
        fields = cls.model_fields.items()
        found = {
            "fields": {name: _describe_field(field) for name, field in fields},
            "schema": schemas.expand(cls.model_json_schema()),
        }
    elif issubclass(cls, Exception):
        names = _member_names(cls) - _member_names(Exception)
        known = {**public, **{name: getattr(builtins, name) for name in dir(builtins)}}
        bases = cls.__mro__[1:-1]
        found = {"bases": [name for name, each in known.items() if any(each is b for b in bases)]}
        if inspect.isfunction(cls.__init__):
            found["parameters"] = _parameters(cls)
    else:
        names, found = _member_names(cls), {"parameters": _parameters(cls)}
    return found | {"members": {name: _describe_member(cls, name) for name in sorted(names)}}


def _describe_field(field):
    if field.is_required():
        return {}
    return {"default": _literal(field.get_default(call_default_factory=True))}


def _member_names(cls):
    inherited = dir(tuple) if issubclass(cls, tuple) else ()
    return {name for name in dir(cls) if _is_public(name)} - {*inherited}


def _is_public(name):
    return not name.startswith("_") or name in _PROTOCOLS


def _describe_member(cls, name):
    member = getattr(cls, name, None)
    if name.startswith("_") or not (inspect.isfunction(member) or inspect.ismethod(member)):
        return {}
    takes_self = inspect.isfunction(inspect.getattr_static(cls, name))
    return _describe_function(member, skip=int(takes_self))


def _describe_function(function, skip=0):
    awaited = inspect.iscoroutinefunction(function)
    return {"parameters": _parameters(function)[skip:], "awaited": awaited}


def _parameters(function):
    return [
        {"name": each.name, "kind": each.kind.name}
        | ({} if each.default is each.empty else {"default": _literal(each.default)})
        for each in inspect.signature(function).parameters.values()
    ]


def _literal(value):
    """As JSON has it, so that an empty tuple and an empty list are one default."""
    return json.loads(json.dumps(value, default=lambda _: "<object>"))


def losses(old, new, where):
    """The ways in which code written against the description `old` fails with `new`."""
    for key in ("keys", "choices", "bases"):
        if gone := [each for each in old.get(key, ()) if each not in new.get(key, ())]:
            yield f"{where} has lost the {key} {gone}"
    if added := set(new.get("required_keys", ())) - set(old.get("required_keys", ())):
        yield f"{where} now requires {sorted(added)}"
    if "schema" in old:
        yield from schemas.losses(old["schema"], new.get("schema", [{}]), where)
    if "default" in old and not _same_default(old, new):
        yield f"{where} no longer defaults to {old['default']}"
    if "parameters" in old:
        if "parameters" not in new or old.get("awaited") != new.get("awaited"):
            yield f"{where} is no longer called in the same way"
        else:
            yield from _binding_losses(old["parameters"], new["parameters"], where)
    for group in ("members", "fields"):
        for name, member in old.get(group, {}).items():
            now = new.get(group, {}).get(name)
            if now is None and group == "members":  # a property may become a field
                now = new.get("fields", {}).get(name)
            if now is None:
                yield f"{where}.{name} is gone"
            elif group == "members" and "parameters" in now and "parameters" not in member:
                yield f"{where}.{name} has become a method"
            else:
                yield from losses(member, now, f"{where}.{name}")


def _same_default(old, new):
    return "default" in new and old["default"] in ("<object>", new["default"])


def _binding_losses(old, new, where):
    by_name = {each["name"]: each for each in new}
    kept = set()
    for place, parameter in enumerate(old):
        name, kind = parameter["name"], parameter["kind"]
        if kind.startswith("VAR_"):
            if not any(each["kind"] == kind for each in new):
                yield f"{where} no longer takes *{name}"
            continue
        at_place = new[place] if place < len(new) and new[place]["kind"] in _PLACED else None
        now = by_name.get(name) if kind in _NAMED else at_place
        if now is None or (kind in _NAMED and now["kind"] not in _NAMED):
            yield f"{where} no longer takes {name}"
            continue
        kept.add(now["name"])
        if kind in _PLACED and now is not at_place:
            yield f"{where} no longer takes {name} as argument {place + 1}"
        yield from losses(parameter, now, f"{where}({name})")
    for each in new:
        if not (each["name"] in kept or "default" in each or each["kind"].startswith("VAR_")):
            yield f"{where} now requires {each['name']}"
