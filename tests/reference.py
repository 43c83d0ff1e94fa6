"""Makes docs/reference.md from the source's docstrings and signatures.

It reads the source and not the objects, so the page is the same under every version of Python.
"""

import ast
import importlib
import inspect
import textwrap
from functools import cache
from pathlib import Path

import flowstate
import flowstate.testing

PAGE = Path(__file__).parent.parent / "docs/reference.md"
WIDTH = 100
# A public class that is listed nowhere here goes under "Results", and an exception under "Errors".
SECTIONS = {
    "Pipelines and states": ["open", "Pipeline", "State", "Selection", "Timers"],
    "Plans and runs": ["Plan", "Run", "find_run", "runs", "forget_runs", "Operation"],
    "Batches and migrations": [
        "Context",
        "StateAccessor",
        "ExternalStateAccessor",
        "Payload",
        "PayloadBuilder",
        "TimerAccessor",
    ],
    "Keys and values": ["Key", "Text", "load_proto"],
}
INTRODUCTION = """\
# Python reference

Every public name, after `import flowstate`. [Python](python.md) shows how they fit together.
Generated from the docstrings by `python -m tests.manual`.
"""


class Source:
    """One module's top-level definitions, and its imports from our other modules, by name."""

    def __init__(self, module):
        tree = ast.parse(inspect.getsource(importlib.import_module(module)))
        self.definitions = {node.name: node for node in tree.body if hasattr(node, "name")}
        self.definitions |= {
            ast.unparse(node.targets[0]): node.value for node in tree.body if isinstance(node, ast.Assign)
        }
        self.imports = {
            alias.name: node.module
            for node in ast.walk(tree)
            if isinstance(node, ast.ImportFrom) and node.module.startswith("flowstate.")
            for alias in node.names
        }

    def find(self, name):
        """The source and the node that define a name of ours. None for any other name."""
        if name in self.imports:
            return source_of(self.imports[name]).find(name)
        return (self, self.definitions[name]) if name in self.definitions else None


source_of = cache(Source)


class Reference:
    """The page. Writing an entry notes the aliases and the classes that its annotations name."""

    def __init__(self):
        self.public = {name: getattr(flowstate, name) for name in flowstate.__all__}
        self.public |= {
            f"testing.{name}": getattr(flowstate.testing, name) for name in flowstate.testing.__all__
        }
        self.aliases, self.nested, self.methods = {}, {}, {}

    def text(self):
        sections = {
            title: {name: self.entry(name) for name in names} for title, names in self.sections().items()
        }
        sections["Results"] |= {
            name: self.of_class(name, *found) for name, found in list(self.nested.items())
        }
        contents = "".join(
            f"| {title} | {', '.join(map(link, entries))} |\n" for title, entries in sections.items()
        )
        aliases = "".join(f"| `{name}` | {cell(self.aliases[name])} |\n" for name in sorted(self.aliases))
        return "\n".join(
            [
                INTRODUCTION,
                f"| For | See |\n|---|---|\n{contents}",
                *(
                    part
                    for title, entries in sections.items()
                    for part in (f"## {title}\n", *entries.values())
                ),
                "## Types in the signatures\n",
                "These names only shorten the signatures, and cannot be imported from `flowstate`.\n"
                "A default of `MISSING` means that the argument is left out, where None would be a value.\n",
                f"| Name | Stands for |\n|---|---|\n{aliases}",
            ]
        )

    def sections(self):
        found = {title: list(names) for title, names in SECTIONS.items()}
        found |= {"Results": [], "Errors": ["FlowStateError"], "Testing": []}
        listed = {name for names in found.values() for name in names}
        for name, thing in self.public.items():
            if name in listed:
                continue
            if inspect.isclass(thing):
                found["Errors" if issubclass(thing, Exception) else "Results"].append(name)
            else:
                found["Testing" if name.startswith("testing.") else "Pipelines and states"].append(name)
        return found

    def entry(self, name):
        thing = self.public[name]
        source, node = source_of(thing.__module__).find(thing.__name__)
        if inspect.isclass(thing):
            return self.of_class(name, source, node)
        return f"### {name}\n\n{self.of_function(f'flowstate.{name}', source, node)}"

    def of_class(self, name, source, node):
        parts, thing = [f"### {name}\n", f"{ast.get_docstring(node)}\n"], self.public.get(name)
        if thing and issubclass(thing, Exception):
            bases = " and ".join(f"`{base.__name__}`" for base in thing.__bases__)
            parts.append(f"It derives from {bases}, and its `exit_code` is {thing.exit_code}.\n")
        members = list(self.members(source, node))
        if fields := [self.field(*member) for member in members if is_field(member[1])]:
            parts.append(f"```python\n{''.join(fields)}```\n")
        if rows := [self.row(*member) for member in members if is_getter(member[1])]:
            parts.append(f"| Property | Type | Is |\n|---|---|---|\n{''.join(rows)}")
        methods = [(own, member) for own, member in members if is_method(member)]
        if shared := [self.methods[member] for _, member in methods if member in self.methods]:
            parts.append(f"It also has {', '.join(map(link, shared))}.\n")
        for own, member in methods:
            if member not in self.methods:
                self.methods[member] = title = f"{name}.{member.name}"
                parts.append(f"#### {title}\n\n{self.of_function(member.name, own, member)}")
        if thing is flowstate.Text:  # Users make no other class with a constructor of its own.
            (constructor,) = (member for member in node.body if getattr(member, "name", "") == "__init__")
            parts.insert(1, self.signature(f"flowstate.{name}", source, constructor))
        return "\n".join(parts)

    def members(self, source, node):
        """A class's statements, and then those of its bases that have no entry of their own."""
        yield from ((source, member) for member in node.body)
        for base in map(ast.unparse, node.bases):
            if base not in self.public and (found := source.find(base)):
                yield from self.members(*found)

    def field(self, source, node):
        default = f" = {spelled(node.value)}" if node.value else ""
        return f"{node.target.id}: {self.type(source, node.annotation)}{default}\n"

    def row(self, source, node):
        meaning = " ".join(ast.get_docstring(node).split())
        return f"| `{node.name}` | {cell(self.type(source, node.returns))} | {meaning} |\n"

    def of_function(self, name, source, node):
        return f"{self.signature(name, source, node)}\n{ast.get_docstring(node)}\n"

    def signature(self, name, source, node):
        given = node.args
        defaults = [None] * (len(given.args) - len(given.defaults)) + given.defaults
        words = [
            self.argument(source, *pair)
            for pair in zip(given.args, defaults, strict=True)
            if pair[0].arg != "self"
        ]
        if given.vararg or given.kwonlyargs:
            words.append(f"*{self.argument(source, given.vararg, None) if given.vararg else ''}")
        words += [
            self.argument(source, *pair) for pair in zip(given.kwonlyargs, given.kw_defaults, strict=True)
        ]
        result = "" if node.name == "__init__" else f" -> {self.type(source, node.returns)}"
        if "contextlib.contextmanager" in map(ast.unparse, node.decorator_list):
            result = result.replace("Iterator", "ContextManager")
        line = f"{name}({', '.join(words)}){result}"
        if len(line) > WIDTH:
            unbroken = " ".join(f"{word},".replace(" ", "\0") for word in words)
            lines = textwrap.fill(unbroken, WIDTH, initial_indent="    ", subsequent_indent="    ")
            line = f"{name}(\n{lines}\n){result}".replace("\0", " ")
        return f"```python\n{line}\n```\n"

    def argument(self, source, node, default):
        typed = f"{node.arg}: {self.type(source, node.annotation)}"
        return f"{typed} = {spelled(default)}" if default else typed

    def type(self, source, annotation):
        """An annotation as it is written."""
        for name in (node.id for node in ast.walk(annotation) if isinstance(node, ast.Name)):
            if name in self.public or not (found := source.find(name)):
                continue
            if isinstance(found[1], ast.ClassDef):
                self.nested[name] = found
            elif not isinstance(found[1], ast.Call):  # A call makes a TypeVar.
                self.aliases[name] = self.type(*found)
        return spelled(annotation)


def spelled(expression):
    return ast.unparse(expression).replace("'", '"')


def is_field(node):
    return isinstance(node, ast.AnnAssign) and not node.target.id.startswith("_")


def is_property(node):
    marks = map(ast.unparse, getattr(node, "decorator_list", ()))
    return any(mark.endswith(("property", ".setter")) for mark in marks)


def is_getter(node):
    return is_property(node) and not node.name.startswith("_") and len(node.args.args) == 1


def is_method(node):
    return isinstance(node, ast.FunctionDef) and not node.name.startswith("_") and not is_property(node)


def link(name):
    return f"[`{name}`](#{name.lower().replace('.', '')})"


def cell(code):
    return "`{}`".format(code.replace("|", "\\|"))
