"""The Numba types of `Compilable` objects. In compiled code, a value of either type is a pointer."""

import inspect
from collections.abc import Iterator
from enum import Enum, auto
from typing import Any, NamedTuple

from numba import types
from numba.extending import models, register_model

from pg_agents.jit.cache_key import compute_cache_key
from pg_agents.jit.fingerprint import compute_digest
from pg_agents.jit.llvm_memory import POINTER


class Storage(Enum):
    """How a struct's slot in the buffer represents an attribute."""

    SCALAR = auto()  # the value
    ARRAY = auto()  # the address of the `PyArrayObject`
    GENERATOR = auto()  # the address of the `bitgen_t`
    CHILD = auto()  # the offset, in words, of a struct or a list of structs
    BOXED = auto()  # the address of a box: see boxes.py
    CONSTANT = auto()  # no slot: the value is compiled in


class Field(NamedTuple):
    storage: Storage
    type: types.Type = types.unknown  # the type of a constant is inferred where it is read
    constant: Any = None
    stack_shape: tuple[int, ...] | None = None  # of an array whose elements are copied to the stack frame
    is_python_scalar: bool = False  # whether NumPy would give it the precision of the other operand


class StructType(types.Type):
    """One class with one set of attribute types. Its name is a digest of both and of the class's code.

    Args:
        cls: The `Compilable` class.
        fields: The attributes that compiled code can access, in buffer order.
        is_on_stack: Whether the entry point copies the struct to its stack frame. In that copy, an array
            is its data address followed by its shape, and a child is its address.
        alias_id: Equal for all references to one object on the stack, if there are several.
    """

    def __init__(self, cls: type, fields: dict[str, Field], is_on_stack: bool, alias_id: int | None) -> None:
        self.cls, self.fields, self.is_on_stack, self.alias_id = cls, fields, is_on_stack, alias_id
        self.offsets: dict[str, int] = {}
        self.word_count = 0
        keys = [compute_cache_key(cls)]
        for name, field in fields.items():
            if field.storage is Storage.CONSTANT:
                keys.append(compute_cache_key(field.constant))
            else:
                self.offsets[name] = self.word_count
                has_shape = is_on_stack and field.storage is Storage.ARRAY
                self.word_count += 1 + field.type.ndim if has_shape else 1
        self.is_persistent = all(key.is_persistent for key in keys)
        layout = [
            (name, field._replace(type=str(field.type), constant=None)) for name, field in fields.items()
        ]
        super().__init__(f"{cls.__name__}_{compute_digest(repr([keys, layout, is_on_stack, alias_id]))}")

    def get_member(self, name: str) -> Any:
        return inspect.getattr_static(self.cls, name, None)

    def walk_structs(self) -> Iterator[StructType]:
        """Yield this type and every struct type that it contains."""
        yield self
        for field in self.fields.values():
            child = field.type.item_type if isinstance(field.type, StructListType) else field.type
            if isinstance(child, StructType):
                yield from child.walk_structs()


def create_struct_type(
    cls: type, fields: dict[str, Field], is_on_stack: bool, alias_id: int | None
) -> StructType:
    # Numba interns types by name. The class of an earlier, equal type may have been modified since.
    struct_type = StructType(cls, fields, is_on_stack, alias_id)
    struct_type.cls, struct_type.fields = cls, fields
    return struct_type


class StructListType(types.Type):
    """A list of objects that have one struct type. It has a slot for each item."""

    def __init__(self, item_type: StructType, is_on_stack: bool) -> None:
        self.item_type, self.is_on_stack = item_type, is_on_stack
        super().__init__(f"list of {item_type}{' on the stack' * is_on_stack}")


@register_model(StructListType)
@register_model(StructType)
class PointerModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: types.Type) -> None:
        super().__init__(manager, numba_type, POINTER)
