"""The memory through which compiled code accesses one `Compilable` object graph."""

import ctypes
import operator
from array import array
from collections import deque
from typing import Any

from pg_agents.jit.attributes import ObjectSignature, get_list_signature, get_object_signature
from pg_agents.jit.boxes import BoxedAttributes
from pg_agents.jit.schema import Traversal, get_schema
from pg_envs.compilable import Compilable

_get_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class StructBuffer:
    """Arrays and generators are shared with Python. Scalars and boxes are copied by `push` and `pull`.

    Compiled code holds an object as a pointer into this buffer, so it counts no references and a call
    converts no arguments. Every `learn` call builds one, which is why its loops are run by `map`.
    """

    def __init__(self, root: Compilable) -> None:
        # `_values` keeps alive every object whose address is in the buffer.
        traversal, self._owners, self._values = _traverse_graph(root)
        self.schema = schema = get_schema(traversal, self._values)
        self.constants = schema.select_constants(self._values)
        generator_addresses = [
            _get_capsule_pointer(generator.bit_generator.capsule, b"BitGenerator")
            for generator in schema.select_generators(self._values)
        ]
        self._addresses = [
            *map(id, schema.select_arrays(self._values)),
            *generator_addresses,
            *schema.child_offsets,
        ]
        self._boxes = None
        if schema.boxed_attributes:
            self._boxes = BoxedAttributes(
                [(self._owners[node], name, box_type) for node, name, box_type in schema.boxed_attributes]
            )
            self._addresses += self._boxes.addresses
        self._scalar_owners = schema.select_scalar_owners(self._owners)
        self._memory = array("b", bytes(schema.word_struct.size + 1))  # an empty graph also needs an address
        self.address: int | None = None  # until the first `push`

    def push(self) -> None:
        schema = self.schema
        words = [
            *map(operator.getitem, self._scalar_owners, schema.scalar_names, strict=True),
            *self._addresses,
        ]
        schema.word_struct.pack_into(self._memory, 0, *schema.sort_words(words))
        if self._boxes is not None:
            self._boxes.push()
        self.address = self._memory.buffer_info()[0]

    def pull(self) -> None:
        scalars = self.schema.scalar_struct.unpack_from(self._memory)
        deque(
            map(operator.setitem, self._scalar_owners, self.schema.scalar_names, scalars, strict=True),
            maxlen=0,
        )
        if self._boxes is not None:
            self._boxes.pull()

    def is_current(self) -> bool:
        """Return False if Python has replaced an array, a generator, a constant or a child, or a type."""
        if self._boxes is not None and self._boxes.find_type_error():
            return False
        owners, values = self._owners, self._values
        return all(owners[node][name] is values[index] for index, node, name in self.schema.references)


def _traverse_graph(root: Compilable) -> tuple[Traversal, list[Any], list[Any]]:
    """Return the traversal, each node's `__dict__` (or a list's items), and all their values in order."""
    traversal: list[ObjectSignature | int] = []
    owners: list[Any] = []
    values: list[Any] = []
    node_indices: dict[int, int] = {}
    queue: list[Any] = [root]
    owner: Any
    own_values: Any
    for node in queue:
        if id(node) in node_indices:
            traversal.append(node_indices[id(node)])
            continue
        node_indices[id(node)] = len(owners)
        if isinstance(node, list):
            owner = own_values = node.copy() if node and isinstance(node[0], Compilable) else []
            signature = get_list_signature(len(owner))
        else:
            owner, own_values = node.__dict__, node.__dict__.values()
            signature = get_object_signature(
                node.__class__, node._arrays_in_registers, *owner, *map(type, own_values)
            )
        traversal.append(signature)
        owners.append(owner)
        values += own_values
        if signature.child_names:
            queue += map(owner.__getitem__, signature.child_names)
    return tuple(traversal), owners, values
