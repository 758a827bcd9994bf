"""The layout of an object graph in a buffer of 8-byte words, and the graph's Numba type.

Every `learn` call lays out a graph, so all the work that depends only on names and types is cached here.
"""

import math
import struct
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import count
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np
from numba import types

from pg_agents.jit.attributes import Category, ObjectSignature
from pg_agents.jit.diagnostics import CompileError
from pg_agents.jit.generators import get_generator_type
from pg_agents.jit.sources import is_package_code
from pg_agents.jit.struct_types import Field, Storage, StructListType, StructType, create_struct_type
from pg_agents.jit.value_types import get_array_type, infer_common_type

# The nodes (objects and lists) of a breadth-first traversal. A node that is reached again is its index.
type Traversal = tuple[ObjectSignature | int, ...]
# Selects from `values`: the attribute values of all the nodes, concatenated in traversal order.
type Selector = Callable[[Sequence], Sequence]

MAX_REGISTER_ARRAY_SIZE = 64
_SCALAR_FORMATS = {Category.FLOAT: "d", Category.INT: "q", Category.BOOL: "?7x"}
_SCALAR_TYPES = {Category.FLOAT: types.float64, Category.INT: types.int64, Category.BOOL: types.boolean}
_get_array_format = attrgetter("dtype", "ndim", "flags.c_contiguous")
_get_shape = attrgetter("shape")
_get_bit_generator_type = attrgetter("bit_generator.__class__")


def get_schema(traversal: Traversal, values: Sequence) -> StructSchema:
    """Return the schema that all graphs with this traversal and these types and constants share."""
    select_ints, select_arrays, select_register_arrays, select_generators, value_groups = _plan_key(traversal)
    return _create_schema(
        traversal,
        tuple(select_ints(values)),
        tuple(map(_get_array_format, select_arrays(values))),
        tuple(map(_get_shape, select_register_arrays(values))),
        tuple(map(_get_bit_generator_type, select_generators(values))),
        tuple(_infer_value_types(value_groups, values)) if value_groups else (),
    )


class StructSchema:
    """Assigns a word to each attribute that compiled code can access. See `Storage` for its content."""

    def __init__(
        self,
        traversal: Traversal,
        constant_ints: tuple[int, ...],
        array_formats: tuple[tuple[np.dtype, int, bool], ...],
        register_shapes: tuple[tuple[int, ...], ...],
        bit_generator_types: tuple[type, ...],
        value_types: tuple[tuple[int, types.Type | None], ...],
    ) -> None:
        self._nodes = nodes = _list_nodes(traversal)
        self._attributes = attributes = _list_attributes(traversal)
        self._child_nodes = _map_child_nodes(traversal)
        self._constant_indices = [i for i, value_type in value_types if value_type is None]
        box_types = {i: value_type for i, value_type in value_types if value_type is not None}
        scalars = _find_indices(traversal, *_SCALAR_FORMATS)
        arrays = _find_indices(traversal, Category.ARRAY)
        generators = _find_indices(traversal, Category.GENERATOR)
        self.user_classes = [
            *dict.fromkeys(
                node.cls for node in nodes if node.cls is not list and not is_package_code(node.cls)
            )
        ]

        # Keyed by index in `values`, in the order in which `StructBuffer` lists the words. None is invisible.
        shapes = dict(zip(_find_register_arrays(traversal), register_shapes, strict=True))
        fields: dict[int, Field | None] = {}
        for i in scalars:
            node, name, category = attributes[i]
            is_python_scalar = name in nodes[node].python_scalar_names
            fields[i] = Field(Storage.SCALAR, _SCALAR_TYPES[category], is_python_scalar=is_python_scalar)
        for i, array_format in zip(arrays, array_formats, strict=True):
            fields[i] = _create_array_field(*array_format, shapes.get(i))
        for i, bit_generator_type in zip(generators, bit_generator_types, strict=True):
            fields[i] = Field(Storage.GENERATOR, get_generator_type(bit_generator_type))
        fields |= dict.fromkeys(self._child_nodes, Field(Storage.CHILD))
        fields |= {i: Field(Storage.BOXED, box_type) for i, box_type in box_types.items()}
        self._fields = {i: field for i, field in fields.items() if field is not None}
        slots = sorted(self._fields)
        word_indices = {i: word_index for word_index, i in enumerate(fields)}
        for i, constant in zip(_find_indices(traversal, Category.CONSTANT_INT), constant_ints, strict=True):
            self._fields[i] = Field(Storage.CONSTANT, constant=int(constant))

        self.select_arrays, self.select_generators = _create_selector(arrays), _create_selector(generators)
        self.select_constants = _create_selector(self._constant_indices)
        self.select_scalar_owners = _create_selector([attributes[i][0] for i in scalars])
        self.scalar_names = [attributes[i][1] for i in scalars]
        self.boxed_attributes = [(*attributes[i][:2], box_type) for i, box_type in box_types.items()]
        references = [*arrays, *generators, *self._child_nodes, *self._constant_indices]
        self.references = [(i, *attributes[i][:2]) for i in references]
        self.sort_words = _create_selector([word_indices[i] for i in slots])
        formats = [_SCALAR_FORMATS.get(attributes[i][2]) for i in slots]
        self.word_struct = struct.Struct("".join(each or "q" for each in formats))
        self.scalar_struct = struct.Struct("".join(each or "8x" for each in formats))
        slot_owners = [attributes[i][0] for i in slots]
        self.child_offsets = [
            bisect_left(slot_owners, child) - bisect_left(slot_owners, attributes[i][0])
            for i, child in self._child_nodes.items()
        ]

    def create_root_type(self, constants: Sequence) -> StructType:
        """Return the type for the current code of the classes. `constants` is from `select_constants`."""
        fields = self._fields | {
            i: Field(Storage.CONSTANT, constant=constant)
            for i, constant in zip(self._constant_indices, constants, strict=True)
        }
        reference_counts = Counter(self._child_nodes.values())
        buffer_nodes = self._find_buffer_nodes(reference_counts)
        alias_ids: dict[int, int] = {}

        def create_type(node: int) -> Any:
            cls, is_on_stack = self._nodes[node].cls, node not in buffer_nodes
            own_fields = {
                name: fields[i]._replace(type=create_type(self._child_nodes[i]))
                if i in self._child_nodes
                else fields[i]
                for i, (owner, name, _) in enumerate(self._attributes)
                if owner == node and i in fields
            }
            if cls is not list:
                is_aliased = is_on_stack and reference_counts[node] > 1
                alias_id = alias_ids.setdefault(node, len(alias_ids)) if is_aliased else None
                return create_struct_type(cls, own_fields, is_on_stack, alias_id)
            item_type, *other_types = (field.type for field in own_fields.values())
            if any(other != item_type for other in other_types):
                raise CompileError(
                    f"the {item_type.cls.__name__} objects in a list differ in class or attributes"
                )
            return StructListType(item_type, is_on_stack)

        try:
            return create_type(0)
        except RecursionError:
            raise CompileError("Compilable objects must not refer to each other in a cycle") from None

    def _find_buffer_nodes(self, reference_counts: Counter[int]) -> set[int]:
        """Return the nodes that are indexed at run time or passed by address, and their descendants."""
        pending = [
            index
            for index, node in enumerate(self._nodes)
            if (
                max(len(node.categories), reference_counts[index]) > 1
                if node.cls is list
                else _has_outlined_method(node.cls)
            )
        ]
        found = set(pending)
        for node in pending:
            children = {child for i, child in self._child_nodes.items() if self._attributes[i][0] == node}
            pending += children - found
            found |= children
        return found


_create_schema = lru_cache(maxsize=256)(StructSchema)


@lru_cache(maxsize=256)
def _plan_key(traversal: Traversal) -> tuple[Selector, Selector, Selector, Selector, list[list[int]]]:
    """Return the selectors of the schema's key, and the indices of each value attribute of each class."""
    nodes, child_nodes = _list_nodes(traversal), _map_child_nodes(traversal)
    value_groups = defaultdict(list)
    for i, (node, name, category) in enumerate(_list_attributes(traversal)):
        is_value_list = category is Category.LIST and i not in child_nodes and name in nodes[node].user_names
        if is_value_list or category is Category.VALUE:
            value_groups[nodes[node].cls, name].append(i)
    return (
        _create_selector(_find_indices(traversal, Category.CONSTANT_INT)),
        _create_selector(_find_indices(traversal, Category.ARRAY)),
        _create_selector(_find_register_arrays(traversal)),
        _create_selector(_find_indices(traversal, Category.GENERATOR)),
        [*value_groups.values()],
    )


def _infer_value_types(groups: list[list[int]], values: Sequence) -> Iterator[tuple[int, types.Type | None]]:
    """An attribute gets one type in all objects of a class if it can, so that they can be in one list."""
    for indices in groups:
        common_type = infer_common_type(values[i] for i in indices)
        for i in indices:
            yield i, infer_common_type([values[i]]) if common_type is None else common_type


def _list_nodes(traversal: Traversal) -> list[ObjectSignature]:
    return [visit for visit in traversal if isinstance(visit, ObjectSignature)]


@lru_cache(maxsize=16)
def _list_attributes(traversal: Traversal) -> list[tuple[int, Any, Any]]:
    """Return the node index, the name (or list index) and the category of each of `values`."""
    nodes = _list_nodes(traversal)
    return [(index, *item) for index, node in enumerate(nodes) for item in node.categories.items()]


def _map_child_nodes(traversal: Traversal) -> dict[int, int]:
    """Return the node index of each of `values` that is an object or a list of objects."""
    nodes, new_node_indices = _list_nodes(traversal), count(1)
    children = [visit if isinstance(visit, int) else next(new_node_indices) for visit in traversal[1:]]
    return {
        i: child
        for i, child in zip(_find_indices(traversal, Category.OBJECT, Category.LIST), children, strict=True)
        if nodes[child].cls is not list or nodes[child].categories
    }


def _find_indices(traversal: Traversal, *categories: Category) -> list[int]:
    return [i for i, (_, _, category) in enumerate(_list_attributes(traversal)) if category in categories]


def _find_register_arrays(traversal: Traversal) -> list[int]:
    nodes = _list_nodes(traversal)
    return [
        i
        for i, (node, name, _) in enumerate(_list_attributes(traversal))
        if name in nodes[node].register_arrays
    ]


def _create_selector(indices: Sequence[int]) -> Selector:
    """Return an `itemgetter` whose result is a sequence for any number of indices."""
    if len(indices) > 1:
        return itemgetter(*indices)
    return itemgetter(slice(indices[0], indices[0] + 1) if indices else slice(0))


def _create_array_field(
    dtype: np.dtype, ndim: int, is_contiguous: bool, shape: tuple[int, ...] | None
) -> Field | None:
    if (array_type := get_array_type(dtype, ndim, is_contiguous)) is None:
        return None
    is_small = shape is not None and math.prod(shape) <= MAX_REGISTER_ARRAY_SIZE
    return Field(
        Storage.ARRAY,
        array_type,
        stack_shape=shape if is_small else None,
    )


def _has_outlined_method(cls: type) -> bool:
    return any(hasattr(member, "not_inlined") for base in cls.__mro__ for member in vars(base).values())
