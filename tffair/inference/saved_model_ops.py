"""Checks a SavedModel's operations before TensorFlow loads it.

A graph can write files, read them and open connections. An encoder only computes, so any other is refused.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tffair.errors import InputError

# TensorFlow marks as stateful whatever is not a pure function. These touch only the model's own state.
_OWN_STATE = re.compile(
    r"(Assign\w*|Read|Destroy\w*)(Variable|Resource)Op|Var(Handle|IsInitialized)Op|Variable(V2|Shape)?"
    r"|IsVariableInitialized|DisableCopyOnRead|Resource(Gather|Scatter|StridedSlice)\w*|Restore(V2)?"
    r"|(Stateful)?PartitionedCall|If|While|Case|Assert|Timestamp|XlaCallModule|(TensorArray|Stack)\w*"
    r"|\w*(Random|Rng|Stateful(Uniform|StandardNormal)|TruncatedNormal|Multinomial)(?!Dataset|ShuffleQueue)\w*"
    r"|\w*(HashTable|LookupTable|InitializeTable)\w*|CudnnRNN\w*|(FIFO|Padding|RandomShuffle)\w*Queue\w*"
    r"|QueueDequeue\w*"
)
# These reach outside the process although they are not marked.
_OUTSIDE = re.compile(
    r"(Read|Write)File|MatchingFiles|ImmutableConst|\w*(PyFunc|Dataset)\w*|Debug\w+|Print\w*"
)
# What TensorFlow's loader runs from a model of its first version, besides the signatures.
_ON_LOADING = ("saved_model_main_op", "legacy_init_op", "table_initializer")


def require_pure(folder: Path) -> None:
    """Every SavedModel has operations that save it, so only those that loading or calling can reach count."""
    from tensorflow.python.framework import op_def_registry
    from tensorflow.python.saved_model import loader_impl

    for meta_graph in loader_impl.parse_saved_model(str(folder)).meta_graphs:
        for operation in sorted(_reachable_operations(meta_graph)):
            definition = op_def_registry.get(operation)
            has_effects = definition is not None and definition.is_stateful
            if _OUTSIDE.fullmatch(operation) or (has_effects and not _OWN_STATE.fullmatch(operation)):
                raise InputError(
                    f"The SavedModel {folder} has the operation {operation}, which reaches outside the "
                    "model, so tffair does not run it. Save the encoder without it."
                )


def _reachable_operations(meta_graph: Any) -> set[str]:
    nodes = {node.name: node for node in meta_graph.graph_def.node}
    functions = {each.signature.name: each.node_def for each in meta_graph.graph_def.library.function}
    waiting_nodes = list(_entry_nodes(meta_graph))
    waiting_functions = list(meta_graph.object_graph_def.concrete_functions)
    operations = set()
    while waiting_nodes or waiting_functions:
        if waiting_functions:
            reached = list(functions.pop(waiting_functions.pop(), ()))
        else:
            name = waiting_nodes.pop().lstrip("^").partition(":")[0]
            reached = [nodes.pop(name)] if name in nodes else []
            waiting_nodes += [source for node in reached for source in node.input]
        for node in reached:
            operations.add(node.op)
            waiting_functions.append(node.op)  # An operation may be a function's name.
            waiting_functions += _functions_in(node.attr)
    return operations


def _entry_nodes(meta_graph: Any) -> Iterator[str]:
    yield meta_graph.saver_def.restore_op_name
    for key, collection in meta_graph.collection_def.items():
        if key in _ON_LOADING:
            yield from collection.node_list.value
    for signature in meta_graph.signature_def.values():
        for tensor in signature.outputs.values():
            yield from _names_in(tensor)


def _names_in(tensor: Any) -> Iterator[str]:
    yield tensor.name
    yield from (value for _, value in tensor.coo_sparse.ListFields())
    for component in tensor.composite_tensor.components:
        yield from _names_in(component)


def _functions_in(attributes: Any) -> Iterator[str]:
    for attribute in attributes.values():
        for function in (attribute.func, *attribute.list.func):
            if function.name:
                yield function.name
                yield from _functions_in(function.attr)
