"""Loading a protobuf message class from a module, a generated file, a .proto file or a descriptor set."""

from __future__ import annotations

import hashlib
import importlib
import importlib.util
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError, Message

from flowstate.errors import UsageError
from flowstate.flow import yson
from flowstate.reporting import did_you_mean, spelled
from flowstate.tuning import expect_users_code
from flowstate.values.proto import reflection

_FORMS = "package.module:Class, file_pb2.py:Class, file.proto:pkg.Message or descriptors.pb:pkg.Message"
_WELL_KNOWN = ("any", "descriptor", "duration", "empty", "field_mask", "struct", "timestamp", "wrappers")
_DESCRIPTOR_SUFFIXES = (".pb", ".desc", ".binpb", ".protoset", ".fds", ".bin")
# The names of the files that each of our own pools was given. A pool cannot list them.
_GIVEN_FILES: dict[Any, list[str]] = {}


def load_proto(source: str, include: Iterable[str | os.PathLike[str]] = ()) -> Any:
    """Load a protobuf message class from a `source` such as `file.proto:pkg.Message`.

    `package.module:Class`, `file_pb2.py:Class` and `descriptors.pb:pkg.Message` work too. `include` lists the folders
    where its imports are.

    A class from a .proto file or a descriptor set has a pool of its own, so two versions of one message can be held
    at once.
    """
    folders = [include] if isinstance(include, (str, os.PathLike)) else include
    return load_class(str(source), [Path(folder) for folder in folders], Path())


def load_class(source: str, include: Sequence[Path], base: Path) -> type[Message]:
    """Load the protobuf class that a `source` such as `file.proto:pkg.Message` or `module:Class` names.

    Its file is looked for under `base`, and then in each folder of `include`.
    """
    where, _, name = source.rpartition(":")
    if not where or not name:
        raise UsageError(f'"{source}" names no protobuf class. Write one of {_FORMS}.')
    path = base / Path(where).expanduser()
    is_module = "/" not in where and path.suffix not in (".py", ".proto", *_DESCRIPTOR_SUFFIXES)
    if is_module and not path.is_file():
        return _from_module(_import(where, None, [base, *include]), where, name)
    places = [path, *(folder / where for folder in include)]
    path = next(filter(Path.is_file, places), path)
    if not path.is_file():
        raise UsageError(f"There is no file {' or '.join(map(str, places))} to read the protobuf class from.")
    if path.suffix == ".py":
        return _from_module(_import(path.stem, path, [path.parent, base, *include]), where, name)
    data = _compile(path, include, base) if path.suffix == ".proto" else path.read_bytes()
    return _from_descriptors(data, where, name)


def describe_class(message_class: type[Message]) -> yson.Value:
    """A protobuf class's name and whole schema as a YSON map, from which `restore_class` makes the class again.

    It is saved with a write's changes, so that whoever reviews them needs no .proto files.
    """
    descriptor = message_class.DESCRIPTOR
    descriptors = descriptor_pb2.FileDescriptorSet(file=schema_files(descriptor)).SerializeToString()
    return {"name": "protobuf", "message": descriptor.full_name, "descriptors": descriptors}


def fingerprint(descriptor: Any) -> str:
    """A string that identifies a version of a protobuf message's schema: the type's name and a hash of all its fields.

    It does not depend on where the .proto file lies, or on how it is laid out.
    """
    facts = sorted(
        f"{field.full_name} {field.number} {reflection.type_name(field)} {reflection.is_repeated(field)} "
        f"{field.containing_oneof and field.containing_oneof.name} {field.has_default_value and field.default_value} "
        f"{field.enum_type and sorted((value.name, value.number) for value in field.enum_type.values)}"
        for field in reflection.reachable_fields(descriptor)
    )
    return f"{descriptor.full_name}@{hashlib.sha256(repr(facts).encode()).hexdigest()[:12]}"


def schema_files(descriptor: Any) -> list[Any]:
    """Editable descriptors of all the .proto files that a message type needs, imports included.

    They cover its extensions, and the types that an Any in it may name.
    """
    waiting = [descriptor.file, *(field.file for field in reflection.reachable_fields(descriptor))]
    if reflection.may_hold_any(descriptor):
        waiting += _files_in(descriptor.file.pool)
    files: dict[str, Any] = {}
    for file in waiting:
        if file.name not in files:
            files[file.name] = descriptor_pb2.FileDescriptorProto.FromString(file.serialized_pb)
            waiting.extend(file.dependencies)
    return list(files.values())


def _files_in(pool: Any) -> list[Any]:
    """The .proto files in a descriptor pool: those that we loaded into it, or else those of imported `_pb2` modules."""
    if pool in _GIVEN_FILES:
        return list(map(pool.FindFileByName, _GIVEN_FILES[pool]))
    generated = (module for name, module in list(sys.modules.items()) if name.endswith("_pb2"))
    files: list[Any] = [getattr(module, "DESCRIPTOR", None) for module in generated]
    return [file for file in files if getattr(file, "pool", None) is pool]


def restore_class(description: yson.Value) -> type[Message]:
    """Rebuild a protobuf class from the schema that `describe_class` saved."""
    return _from_descriptors(yson.to_bytes(description["descriptors"]), "the run", description["message"])


def _import(name: str, file: Path | None, folders: Iterable[Path]) -> ModuleType:
    """Import a user's module by its name, or from a `file`, with `folders` added to the import path."""
    sys.path.extend(
        folder for folder in (str(folder.resolve()) for folder in folders) if folder not in sys.path
    )
    expect_users_code()
    try:
        if file is None:
            return importlib.import_module(name)
        spec = importlib.util.spec_from_file_location(name, file)
        assert spec is not None and spec.loader is not None
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    except Exception as error:
        raise UsageError(
            f"Cannot import {file or name}: {type(error).__name__}: {error}. "
            f"Add its folder with {spelled('include=', '-I')}, or name its .proto file instead."
        ) from None
    return module


def _from_module(module: ModuleType, where: str, name: str) -> type[Message]:
    package = getattr(getattr(module, "DESCRIPTOR", None), "package", "")
    steps = name.removeprefix(f"{package}.").split(".")
    found = reduce(lambda owner, step: getattr(owner, step, None), steps, module)  # type: ignore[arg-type,return-value]
    if not (isinstance(found, type) and issubclass(found, Message)):
        classes = [
            key for key, item in vars(module).items() if isinstance(item, type) and issubclass(item, Message)
        ]
        raise UsageError(f'{where} has no message class "{name}". {did_you_mean(name, classes)}')
    return found


def _compile(path: Path, include: Sequence[Path], base: Path) -> bytes:
    """Compile a .proto file and its imports with protoc, and return the bytes of the descriptor set."""
    folders = [folder.resolve() for folder in (*include, path.resolve().parent, base)]
    # Two versions of a schema may be included at once, and each must import its own files.
    folders[:-1] = sorted(folders[:-1], key=lambda folder: not path.resolve().is_relative_to(folder))
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "descriptors.pb")
        command = [sys.executable, "-m", "grpc_tools.protoc", "--include_imports", f"-o{output}"]
        command += [*(f"-I{folder}" for folder in folders), str(path.resolve())]
        done = subprocess.run(
            command, capture_output=True, stdin=subprocess.DEVNULL, cwd=scratch, check=False
        )
        if done.returncode == 0:
            return output.read_bytes()
    complaint = "\n".join(done.stderr.decode(errors="replace").splitlines()[:8])
    option = spelled("include=", "-I DIR")
    hint = (
        f"\nName the folders that its imports start from with {option}." if "not found" in complaint else ""
    )
    raise UsageError(f"{path} does not compile:\n{complaint}{hint}")


def _from_descriptors(data: bytes, where: str, name: str) -> type[Message]:
    """Load the protobuf class called `name` from a descriptor set's bytes. `where` names the set in errors."""
    try:
        given = descriptor_pb2.FileDescriptorSet.FromString(data).file
    except DecodeError:
        raise UsageError(f"{where} is not a descriptor set. Write one of {_FORMS}.") from None
    names = [found for file in reversed(given) for found in _message_names(file.package, file.message_type)]
    short = [found for found in names if found.endswith(f".{name}")]
    if name.lstrip(".") not in names and len(short) != 1:
        raise UsageError(f'{where} has no message "{name}". {did_you_mean(name, short or names)}')
    pool = new_pool(given, where)
    descriptor = pool.FindMessageTypeByName(name.lstrip(".") if name.lstrip(".") in names else short[0])
    return message_factory.GetMessageClass(descriptor)


def new_pool(given: Sequence[Any], where: str) -> Any:
    """A new protobuf descriptor pool that holds the `given` files and the well-known types.

    With a pool for each schema, two versions of one message can be loaded at once. `where` names the schema in
    errors.
    """
    pool = descriptor_pool.DescriptorPool()
    files = {file.name: file for file in (*_well_known_files(), *given)}
    added: set[str] = set()

    def add(name: str) -> None:
        if name not in files:
            raise UsageError(
                f"{where} lacks {name}, which it imports. Make it with protoc --include_imports."
            )
        if name not in added:
            added.add(name)
            for dependency in files[name].dependency:
                add(dependency)
            pool.Add(files[name])

    try:
        for name in files:
            add(name)
    except TypeError as error:
        raise UsageError(f"{where} is not a valid descriptor set: {error}") from None
    _GIVEN_FILES[pool] = [file.name for file in given]
    return pool


def _well_known_files() -> Iterator[Any]:
    for name in _WELL_KNOWN:
        module = importlib.import_module(f"google.protobuf.{name}_pb2")
        yield descriptor_pb2.FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)


def _message_names(scope: str, messages: Iterable[Any]) -> Iterator[str]:
    for message in messages:
        if not message.options.map_entry:
            name = f"{scope}.{message.name}".lstrip(".")
            yield name
            yield from _message_names(name, message.nested_type)
