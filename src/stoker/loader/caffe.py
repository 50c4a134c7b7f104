"""Reads the HDF5Data layer of a Caffe network definition."""

import functools
import os
from pathlib import Path
from typing import Any

from stoker.errors import ConfigError, DataError, import_extra
from stoker.io.failures import naming_errors
from stoker.io.file import File
from stoker.sources.formats.hdf5 import HDF5
from stoker.sources.text import decode_text

_PHASES = ("TRAIN", "TEST")
_MAX_BYTES = 16 * 10**6
_LAYER = {
    "name": "string",
    "top": "repeated string",
    "include": "repeated Rule",
    "exclude": "repeated Rule",
    "hdf5_data_param": "Data",
    "transform_param": "Anything",
}
# The few fields of Caffe's schema that matter here; the parser skips all others.
_SCHEMA = {
    "Net": {"layer": "repeated Layer", "layers": "repeated OldLayer", "state": "State"},
    "State": {"level": "int32", "stage": "repeated string"},
    "Layer": {**_LAYER, "type": "string"},
    "OldLayer": _LAYER,
    "Rule": {
        "phase": "Phase",
        "min_level": "int32",
        "max_level": "int32",
        "stage": "repeated string",
        "not_stage": "repeated string",
    },
    "Data": {"source": "string", "batch_size": "uint32", "shuffle": "bool"},
    "Anything": {},
}


def read_layer(prototxt: str | os.PathLike[str], phase: str) -> tuple[HDF5, dict[str, Any]]:
    """The layer's source, and the loader's arguments that behave as it does."""
    if str(phase).upper() not in _PHASES:
        raise ConfigError(f'phase must be "train" or "test", not {phase!r}')
    phase, net = phase.upper(), _parse(File.at(prototxt))
    candidates = [layer for layer in net.layer if layer.type == "HDF5Data"]
    candidates += [layer for layer in net.layers if layer.HasField("hdf5_data_param")]
    layers = [layer for layer in candidates if _is_active(layer, _PHASES.index(phase), net.state)]
    if len(layers) != 1:
        found = ", ".join(repr(layer.name) for layer in layers) or "none"
        raise DataError(f"{prototxt} needs one HDF5Data layer in phase {phase}; it has {found}")
    layer, data = layers[0], layers[0].hdf5_data_param
    if layer.HasField("transform_param"):
        raise DataError(
            f"{prototxt}: layer {layer.name!r} has a transform_param, which HDF5Data does not "
            "take; pass transform= instead"
        )
    if not (data.source and data.batch_size and layer.top):
        raise DataError(f"{prototxt}: layer {layer.name!r} needs a source, a batch_size and a top")
    if not all(layer.top) or len(set(layer.top)) < len(layer.top):
        raise DataError(f"{prototxt}: each top of layer {layer.name!r} needs a name of its own")
    places = (Path(data.source), Path(prototxt).parent / data.source)
    if (listing := next(filter(os.path.isfile, places), None)) is None:
        raise DataError(
            f"{prototxt}: layer {layer.name!r} has the source {data.source!r}, which is neither "
            "under the working directory nor beside it"
        )
    source = HDF5(listing, list(layer.top))
    shard = "auto" if phase == "TRAIN" else (0, 1)
    return source, {
        "batch_size": data.batch_size,
        "shuffle": data.shuffle,
        "loop": True,
        "shard": shard,
    }


def _is_active(layer: Any, phase: int, state: Any) -> bool:
    def holds(rule: Any) -> bool:
        return bool(
            (not rule.HasField("phase") or rule.phase == phase)
            and (not rule.HasField("min_level") or rule.min_level <= state.level)
            and (not rule.HasField("max_level") or state.level <= rule.max_level)
            and set(state.stage).issuperset(rule.stage)
            and set(state.stage).isdisjoint(rule.not_stage)
        )

    return any(map(holds, layer.include)) if layer.include else not any(map(holds, layer.exclude))


def _parse(file: File) -> Any:
    if file.size > _MAX_BYTES:
        raise DataError(f"{file.path} is larger than the 16 MB that a prototxt may have")
    with naming_errors(file.path):
        text = decode_text(Path(file.path).read_bytes(), file.path)
    text_format = import_extra("google.protobuf.text_format", "caffe", ConfigError)
    try:
        net = text_format.ParseLines(text.splitlines(), _message("Net"), allow_unknown_field=True)
        _parse_strictly(text_format, text)
    except (text_format.ParseError, RecursionError) as error:
        raise DataError(f"{file.path} is not a Caffe network definition: {error}") from error
    return net


def _parse_strictly(text_format: Any, text: str) -> None:
    """The blocks whose fields are all known: a misspelt "shuffle" must not be skipped."""
    tokens, block = text_format.Tokenizer(text.splitlines()), list[str]()
    while not tokens.AtEnd():
        if block or tokens.token in ("hdf5_data_param", "include", "exclude"):
            block.append(tokens.token)
        if tokens.token in ("}", ">"):
            if {"{", "<"}.intersection(block[1:3]) and "[" not in block[1:3]:
                text_format.Parse(" ".join(block), _message("Layer"))
            block = []
        tokens.NextToken()


def _message(name: str) -> Any:
    from google.protobuf import message_factory

    return message_factory.GetMessageClass(_descriptors().FindMessageTypeByName(name))()


@functools.cache
def _descriptors() -> Any:
    from google.protobuf import descriptor_pb2, descriptor_pool

    schema = descriptor_pb2.FileDescriptorProto(name="caffe_subset.proto")
    phases = [{"name": name, "number": number} for number, name in enumerate(_PHASES)]
    schema.enum_type.add(name="Phase", value=phases)
    for name, fields in _SCHEMA.items():
        message = schema.message_type.add(name=name)
        for number, (field, declaration) in enumerate(fields.items(), start=1):
            repeated, _, kind = declaration.rpartition(" ")
            typed = {"type": f"TYPE_{kind.upper()}"} if kind.islower() else {"type_name": kind}
            label = "LABEL_REPEATED" if repeated else "LABEL_OPTIONAL"
            message.field.add(name=field, number=number, label=label, **typed)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(schema)
    return pool
