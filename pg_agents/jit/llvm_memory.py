"""Emits the LLVM instructions that address and load the words of a `StructBuffer`."""

from llvmlite import ir

WORD = ir.IntType(64)
POINTER = WORD.as_pointer()
_OBJECT_HEADER_WORDS = object.__basicsize__ // 8


def get_word_address(
    builder: ir.IRBuilder, base: ir.Value, offset: int | ir.Value, content_type: ir.Type = WORD
) -> ir.Value:
    address = builder.gep(base, [WORD(offset) if isinstance(offset, int) else offset])
    return builder.bitcast(address, content_type.as_pointer())


def load_word(
    builder: ir.IRBuilder, base: ir.Value, offset: int | ir.Value, content_type: ir.Type, is_invariant: bool
) -> ir.Value:
    """`is_invariant` declares that compiled code never stores the word, so LLVM may hoist the load."""
    word = builder.load(get_word_address(builder, base, offset, content_type))
    if is_invariant:
        word.set_metadata("invariant.load", builder.module.add_metadata([]))
    return word


def load_child_address(builder: ir.IRBuilder, base: ir.Value, offset: int | ir.Value) -> ir.Value:
    return builder.gep(base, [load_word(builder, base, offset, WORD, True)])


def load_array_words(builder: ir.IRBuilder, base: ir.Value, offset: int, ndim: int) -> list[ir.Value]:
    """Load an array's data address and then its shape, from the `PyArrayObject` of NumPy's C API."""
    array = load_word(builder, base, offset, POINTER, True)
    data, shape = (load_word(builder, array, _OBJECT_HEADER_WORDS + field, POINTER, True) for field in (0, 2))
    return [data, *(load_word(builder, shape, axis, WORD, True) for axis in range(ndim))]
