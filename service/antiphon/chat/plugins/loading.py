"""Finds the plugins that a model's settings name, and the dialect to offer them in."""

import importlib.util
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import ModuleType
from typing import Any

from antiphon.chat.plugins.dialects.base import Dialect
from antiphon.chat.plugins.dialects.moss import MossDialect
from antiphon.chat.plugins.dialects.native import NativeDialect
from antiphon.chat.plugins.dialects.react import ReactDialect
from antiphon.chat.plugins.maths.processes import MathsPlugins
from antiphon.chat.plugins.plugin import Plugin
from antiphon.chat.plugins.search import make_search_plugin
from antiphon.chat.prompts.builder import PromptBuilder
from antiphon.chat.templates.turns import TurnTemplate
from antiphon.chat.types import ChatRequest, ChatSpec, PluginDialect
from antiphon.errors import InvalidRequest, StartupError, suggestion

BUILT_IN = ("calculate", "solve", "search")

_MOSS_DECIMALS = 2


@dataclass(frozen=True)
class PluginRegistry:
    plugins: Mapping[str, Plugin] = field(default_factory=dict)
    dialect: PluginDialect = "auto"
    for_moss: Mapping[str, Plugin] = field(default_factory=dict)  # those that differ there

    def dialect_for(
        self, request: ChatRequest, builder: PromptBuilder, *, enforced: bool
    ) -> Dialect | None:
        """None if this request is answered without plugins. `enforced`: the engine has grammars."""
        plugins = self._chosen(request)
        kind = self.dialect
        if kind == "auto":
            kind = "moss" if self.plugins and _is_moss_template(builder) else "native"
        if obstacle := _conflict(request, kind):
            if request.plugins:
                raise InvalidRequest(f"Plugins cannot be used with {obstacle}.", param="plugins")
            return None
        if kind == "moss":  # such a model writes its sections even when every plugin is off
            plugins = {name: self.for_moss.get(name, plugin) for name, plugin in plugins.items()}
            return MossDialect(request, plugins, builder)
        if not plugins:
            return None
        if kind == "react":
            return ReactDialect(request, plugins, builder)
        # Holding plugins' calls to their schemas would hold the caller's tools to theirs too.
        if enforced and not (request.tools or request.generation.ignore_eos):
            plugins = {n: replace(p, tool=replace(p.tool, strict=True)) for n, p in plugins.items()}
        return NativeDialect(request, plugins, builder)

    def _chosen(self, request: ChatRequest) -> dict[str, Plugin]:
        """A caller's tool takes the place of a plugin of its name."""
        names = request.plugins
        if names is None:  # a model that is told of tools tends to fill a schema with a call
            names = tuple(self.plugins) if request.json_schema is None else ()
        if unknown := [name for name in names if name not in self.plugins]:
            raise InvalidRequest(
                f"There is no plugin {unknown[0][:100]!r}. "
                f"The model has: {', '.join(self.plugins) or 'none'}.",
                param="plugins",
            )
        taken = {tool.name for tool in request.tools}
        return {name: self.plugins[name] for name in names if name not in taken}


NO_PLUGINS = PluginRegistry()


def _is_moss_template(builder: PromptBuilder) -> bool:
    template = builder.renderer.template
    return isinstance(template, TurnTemplate) and "<eoc>" in template.stop_words


def _conflict(request: ChatRequest, kind: PluginDialect) -> str | None:
    if not any(message.role != "system" for message in request.messages):
        return "no message to answer"
    if request.tool_choice != "auto" or request.allowed_tools is not None:
        return "a tool_choice other than auto"
    if request.grammar:
        return "structured_outputs"
    if request.continue_final_message or not request.add_generation_prompt:
        return "continue_final_message or add_generation_prompt"
    if request.generation.min_tokens or request.generation.prompt_logprobs is not None:
        return "min_tokens or prompt_logprobs"
    if kind != "native" and (request.tools or request.json_schema is not None):
        return f"tools or response_format, in the {kind} dialect"
    return None


def load_plugins(spec: ChatSpec, functions: Sequence[Callable[..., Any]] = ()) -> PluginRegistry:
    """Raises `StartupError` if a plugin cannot be used."""
    if not (1 <= spec.plugin_rounds <= 100 and 0 < spec.plugin_seconds <= 3600):
        raise StartupError("plugin_rounds must be from 1 to 100, and plugin_seconds up to 3600.")
    if not (spec.plugins or functions):
        if spec.plugin_dialect == "react":
            raise StartupError("ReAct (--lagent) needs plugins. Name them with --with-plugins.")
        return PluginRegistry(dialect=spec.plugin_dialect)
    from antiphon.chat.plugins.functions import plugin_from  # only now is msgspec needed

    maths = MathsPlugins(spec.plugin_seconds)
    named = [_find(name, spec, maths) for name in dict.fromkeys(spec.plugins)]
    plugins: dict[str, Plugin] = {}
    for plugin in map(plugin_from, [*named, *functions]):
        if plugins.setdefault(plugin.tool.name, plugin) is not plugin:
            raise StartupError(f"Two plugins are named {plugin.tool.name}.")
    for_moss = {}
    if maths.calculate in named:
        rounding = MathsPlugins(spec.plugin_seconds, _MOSS_DECIMALS)
        for_moss["calculate"] = plugin_from(rounding.calculate)
    return PluginRegistry(plugins, spec.plugin_dialect, for_moss)


def _find(name: str, spec: ChatSpec, maths: MathsPlugins) -> Callable[..., Any]:
    if name.lower() in BUILT_IN:
        if name.lower() == "search":
            return make_search_plugin(spec)
        return maths.calculate if name.lower() == "calculate" else maths.solve
    source, _, function = name.rpartition(":")
    if not source:
        raise StartupError(
            f"There is no plugin {name!r}.{suggestion(name, BUILT_IN)} Name one of "
            f"{', '.join(BUILT_IN)}, or a function as FILE.py:NAME or MODULE:NAME."
        )
    try:
        members = vars(
            _import_file(source) if source.endswith(".py") else importlib.import_module(source)
        )
    except (Exception, SystemExit) as error:  # the user's code can raise anything
        raise StartupError(f"Cannot load {source}: {type(error).__name__}: {error}") from error
    if function not in members:
        raise StartupError(f"{source} has no function {function}.{suggestion(function, members)}")
    found: Callable[..., Any] = members[function]
    return found


def _import_file(source: str) -> ModuleType:
    path = Path(source).expanduser().resolve()
    name = f"antiphon_plugins:{path}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        # Dataclasses and type hints look their module up while it runs.
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
