"""Compares JSON schemas by what they allow. How a schema is named or factored does not matter."""

_LOWER = ("minimum", "exclusiveMinimum", "minItems", "minLength")
_UPPER = ("maximum", "exclusiveMaximum", "maxItems", "maxLength")
_NESTED = ("items", "additionalProperties")


def expand(schema, document=None, inside=()):
    """The schema as a list of alternatives, with references followed and prose left out."""
    document = document or schema
    if reference := schema.get("$ref"):
        if reference in inside:
            return [{}]
        target = document
        for key in reference.split("/")[1:]:
            target = target[key]
        return expand(target, document, (*inside, reference))
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return [each for option in options for each in expand(option, document, inside)]
    kept = {key: schema[key] for key in ("type", "required", *_LOWER, *_UPPER) if key in schema}
    if "enum" in schema or "const" in schema:
        kept["enum"] = schema.get("enum") or [schema["const"]]
    for key in _NESTED:
        if isinstance(schema.get(key), dict):
            kept[key] = expand(schema[key], document, inside)
    if "properties" in schema:
        fields = schema["properties"].items()
        kept["properties"] = {name: expand(field, document, inside) for name, field in fields}
    return [kept]


def losses(old, new, where, *, is_input=True):
    """What the expanded schema `old` has and `new` lacks. An input must also ask for no more."""
    return [
        loss
        for option in old
        for loss in min((list(_losses(option, each, where, is_input)) for each in new), key=_harm)
    ]


def _harm(found):
    return any(" is no longer of type " in loss for loss in found), len(found)


def _losses(old, new, where, is_input):
    types = old.get("type"), new.get("type", old.get("type"))
    if types[0] != types[1] and not (is_input and types == ("integer", "number")):
        yield f"{where} is no longer of type {types[0]}"
        return
    if "enum" in new:
        gone = [value for value in old.get("enum", ["any value"]) if value not in new["enum"]]
        if gone and (is_input or "enum" in old):
            yield f"{where} no longer allows {gone}"
    for name, field in old.get("properties", {}).items():
        if name in new.get("properties", {}):
            yield from losses(field, new["properties"][name], f"{where}.{name}", is_input=is_input)
        else:
            yield f"{where}.{name} is gone"
    for key in _NESTED:
        if key in old and key in new:
            yield from losses(old[key], new[key], f"{where}[]", is_input=is_input)
    if is_input:
        for name in sorted(set(new.get("required", ())) - set(old.get("required", ()))):
            yield f"{where}.{name} has become required"
        # A new bound may only state what was refused anyway. A stated one may not tighten.
        for key in (*_LOWER, *_UPPER):
            sign = 1 if key in _LOWER else -1
            if key in old and key in new and sign * (new[key] - old[key]) > 0:
                yield f"{where} has a tighter {key}: {new[key]}"
