"""What a model calls outside its own code: tensor operations, Go's library, keys, caches and tokenizers."""

from collections.abc import Sequence
from functools import reduce

from ...table.kinds import engine_list
from ..terms import UNKNOWN, Term, all_of, any_of, choose, negate, operation
from .trace import Trace
from .values import (
    ELEMENT,
    FALSE,
    TRUE,
    Choice,
    External,
    GoError,
    Items,
    Series,
    Struct,
    Tensor,
    Value,
    as_formula,
    at_position,
    differ,
    in_some_turn,
    indivisible,
    is_nil,
    less,
    merge,
    on_integers,
    product,
    variable,
)

BATCH_TOKENS = 3
"""The size of the batch that is followed through the model. Any size above one takes the same way."""

CONFIG = External("config")
CONTEXT = External("context")

_SCALAR_KEYS: dict[str, tuple[str, Term]] = {
    "Uint": ("u32", 0),
    "Bool": ("bool", FALSE),
    "String": ("str", ""),
}
_ARRAY_KEYS = {"Ints": "i32", "Uints": "u32", "Floats": "f32", "Bools": "bool", "Strings": "str"}
_PER_LAYER_KEYS = {
    "HeadCount": ("attention.head_count", 1),
    "HeadCountKV": ("attention.head_count_kv", 1),
    "FFNLength": ("feed_forward_length", 0),
}
_CACHE_ANSWERS = {"SeqTokens": BATCH_TOKENS, "NumSeqs": 1, "IsSupportedForBatch": TRUE}
_INTEGER_TYPES = ("int", "int32", "int64", "uint", "uint32", "uint64")
_TOKENIZERS = ("NewBytePairEncoding", "NewSentencePiece", "NewWordPiece")
_LOGGED_TOKENS = 5


def as_tensor(value: Value) -> Tensor:
    """A value as a tensor, of unknown shape if need be."""
    if isinstance(value, Choice):
        merged: Tensor = merge(value.condition, as_tensor(value.then), as_tensor(value.otherwise))
        return merged
    if isinstance(value, Tensor):
        return value
    return Tensor()


def shaped(*dimensions: Value) -> Tensor:
    """A tensor with these first dimensions."""
    known = map(as_formula, dimensions)
    return Tensor((*known, 1, 1, 1, 1)[:4])


class Operations:
    """The shapes that the methods of ml.Tensor give and demand. Their arguments come without the context.

    Mirrors Ollama's back end and ggml's assertions.
    """

    def __init__(self, trace: Trace) -> None:
        self._trace = trace

    def apply(self, tensor: Tensor, name: str, arguments: list[Value]) -> Value:
        """Call a method. One that is not modelled gives an unknown result."""
        if name in ("RMSNorm", "LayerNorm"):
            return self._normalise(tensor, arguments[:-1])
        if name == "RoPE":
            return tensor
        arguments = [self._operand(argument) for argument in arguments]
        gated = engine_list("gated_methods")
        if name in engine_list("shape_keeping_methods") or (name in (*gated, "Contiguous") and not arguments):
            return tensor
        if name in gated:
            mismatch = any_of(*map(differ, tensor.shape, as_tensor(arguments[0]).shape))
            self._refuse(mismatch, "ggml_are_same_shape(a, b)")
            return tensor
        if name in ("Add", "Sub", "Mul", "Div"):
            return self._broadcast(tensor, as_tensor(arguments[0]))
        if name in ("Mulmat", "MulmatFullPrec"):
            return self._multiply(tensor, as_tensor(arguments[0]))
        if name == "MulmatID":
            return self._multiply_experts(tensor, *map(as_tensor, arguments))
        if name in ("Reshape", "Contiguous"):
            return self._reshape(tensor, arguments)
        if name == "SSMConv":
            width, channels, *_ = as_tensor(arguments[0]).shape
            self._refuse(differ(tensor.shape[1], channels), "sx->ne[1] == d_inner")
            return shaped(
                channels, on_integers("+", on_integers("-", tensor.shape[0], width), 1), tensor.shape[2]
            )
        if name == "Rows":
            return shaped(tensor.shape[0], *as_tensor(arguments[0]).shape[:3])
        if name == "TopK":
            self._refuse(less(tensor.shape[0], arguments[0]), "a->ne[0] >= k")
            self._trace.fail_if(less(arguments[0], 1), "shape")
            return _with_dimension(tensor, 0, arguments[0])
        if name in ("SumRows", "Mean", "Variance", "Stddev"):
            return _with_dimension(tensor, 0, 1)
        if name == "View":
            return shaped(*arguments[1::2])
        if name == "Repeat4D":
            return shaped(*arguments)
        if name == "Pad":
            return shaped(*(on_integers("+", *sizes) for sizes in zip(tensor.shape, arguments, strict=False)))
        if name == "Permute" and all(isinstance(axis, int) for axis in arguments):
            order = [*arguments, *range(len(arguments), 4)]
            return shaped(*(tensor.shape[order.index(axis)] for axis in range(4)))
        if name == "Concat" and isinstance(arguments[1], int):
            return self._concatenate(tensor, as_tensor(arguments[0]), axis=arguments[1])
        if arguments and isinstance(arguments[0], int):
            return self._along_axis(tensor, name, axis=arguments[0], arguments=arguments[1:])
        return UNKNOWN

    def attention(self, query: Value, key: Value, value: Value, projection: Value) -> Tensor:
        """Mirrors `nn.Attention`. Keys and values are nil where they come from another layer's cache."""
        queries, keys, values = (as_tensor(tensor).shape for tensor in (query, key, value))
        for mismatch, what in (
            (differ(queries[0], keys[0]), "d_k"),
            (differ(keys[1], values[1]), "kv_heads"),
        ):
            self._check(mismatch, f"{what} in attention operation does not match")
        self._refuse(indivisible(queries[1], keys[1]), "ggml_can_mul_mat(...)")
        width = merge(is_nil(projection), values[0], as_tensor(projection).shape[1])
        return shaped(width, queries[1], queries[2])

    def rope(self, states: Value, rotated: Term) -> Tensor:
        """Mirrors `ggml_rope_ext`, which rotates the first dimensions of each head."""
        tensor = as_tensor(states)
        self._refuse(less(tensor.shape[0], rotated), "n_dims <= ne0")
        self._refuse(indivisible(rotated, 2), "n_dims % 2 == 0")
        return tensor

    def keep_width(self, before: Tensor, after: Value) -> None:
        """A layer must give states as wide as it takes them, for whatever multiplies them next."""
        self._refuse(differ(before.shape[0], as_tensor(after).shape[0]), "ggml_can_mul_mat(a, b)")

    def _operand(self, argument: Value) -> Value:
        if argument is None or isinstance(argument, Choice):
            return self._trace.dereference(argument)
        return argument

    def _along_axis(self, tensor: Tensor, name: str, axis: int, arguments: list[Value]) -> Value:
        if name == "Dim":
            return tensor.shape[axis]
        if name == "Repeat":
            return _with_dimension(tensor, axis, product(tensor.shape[axis], arguments[0]))
        if name == "Slice":
            low, high, step = arguments
            self._check(less(tensor.shape[axis], high), "invalid slice parameters")
            self._check(negate(less(low, high)), "invalid slice parameters")
            return _with_dimension(tensor, axis, on_integers("-", high, low) if step == 1 else UNKNOWN)
        if name == "ChunkSections":
            total: Term = 0
            for size in arguments:
                total = on_integers("+", total, size)
            self._check(differ(total, tensor.shape[axis]), "sections do not sum to tensor dimension")
            return Items([_with_dimension(tensor, axis, size) for size in arguments])
        if name == "Chunk":
            return Series(length=UNKNOWN, element=_with_dimension(tensor, axis, arguments[0]))
        return UNKNOWN

    def _normalise(self, tensor: Tensor, factors: Sequence[Value]) -> Tensor:
        for factor in factors:
            self._trace.each(factor, lambda given: self._broadcast(tensor, as_tensor(given)))
        return tensor

    def _broadcast(self, tensor: Tensor, other: Tensor) -> Tensor:
        for size, other_size in zip(tensor.shape[:2], other.shape[:2], strict=True):
            self._refuse(indivisible(size, other_size), "ggml_can_repeat(b, a)")
        return tensor

    def _multiply(self, weight: Tensor, states: Tensor) -> Tensor:
        self._refuse(differ(weight.shape[0], states.shape[0]), "ggml_can_mul_mat(a, b)")
        return _with_dimension(states, 0, weight.shape[1])

    def _multiply_experts(self, weight: Tensor, states: Tensor, ids: Tensor) -> Tensor:
        self._refuse(differ(weight.shape[0], states.shape[0]), "as->ne[0] == b->ne[0]")
        return shaped(weight.shape[1], ids.shape[0], states.shape[2])

    def _concatenate(self, tensor: Tensor, other: Tensor, axis: int) -> Tensor:
        for number, sizes in enumerate(zip(tensor.shape, other.shape, strict=True)):
            if number != axis:
                self._refuse(differ(*sizes), "a->ne[d] == b->ne[d]")
        return _with_dimension(tensor, axis, on_integers("+", tensor.shape[axis], other.shape[axis]))

    def _reshape(self, tensor: Tensor, sizes: list[Term]) -> Tensor:
        elements = product(*tensor.shape)
        stated = product(*(size for size in sizes if size != -1))
        if -1 in sizes:
            self._check(on_integers("==", stated, 0), "dimension cannot be zero")
            self._check(indivisible(elements, stated), "cannot infer dimension")
            sizes[sizes.index(-1)] = on_integers("/", elements, stated)
        else:
            dimensions = "*".join(f"ne{axis}" for axis in range(len(sizes)))
            self._refuse(differ(elements, stated), f"ggml_nelements(a) == {dimensions}")
        return shaped(*sizes)

    def _refuse(self, fault: Term, assertion: str) -> None:
        self._check(fault, f"GGML_ASSERT({assertion}) failed")

    def _check(self, fault: Term, prints: str) -> None:
        # The shapes of an image's tensors depend on pixel work, which is not followed.
        if self._trace.stage != "image" and fault != TRUE:
            self._trace.fail_if(fault, "shape", prints)


def _with_dimension(tensor: Tensor, axis: int, size: Term) -> Tensor:
    return Tensor((*tensor.shape[:axis], size, *tensor.shape[axis + 1 :]))


class Library:
    """Calls of functions whose source is not followed."""

    def __init__(self, trace: Trace, architecture: str) -> None:
        self.operations = Operations(trace)
        self._trace = trace
        self._architecture = architecture
        self._convolution_state = Tensor()

    def length(self, value: Value) -> Term:
        """Go's `len`."""
        return self._trace.each(value, _length)

    def call(self, name: str, arguments: list[Value]) -> Value:
        """Call a function by its full name, such as `cmp.Or` or `config.Uint`."""
        owner, _, function = name.rpartition(".")
        if owner == CONFIG.name:
            return self._read_key(function, arguments)
        if owner == CONTEXT.name:
            return _call_context(function, arguments)
        if not owner:
            return self._call_builtin(function, arguments)
        if function.startswith(_TOKENIZERS):
            return self._make_tokenizer(function, arguments)
        if owner == "kvcache" and function.startswith("New"):
            self._note_cache_settings(arguments)
            return External("cache")
        if name == "cache.ConvState":
            return self._convolution_state
        if owner == "cache":
            return _CACHE_ANSWERS.get(function, UNKNOWN)
        if name in ("fmt.Errorf", "errors.New"):
            return GoError(str(arguments[0]), tuple(map(as_formula, arguments[1:])))
        if name == "cmp.Or":
            *preferred, result = map(as_formula, arguments)
            for value in reversed(preferred):
                result = choose(differ(value, 0), value, result)
            return result
        if name.startswith("strings.Has") and all(isinstance(argument, str) for argument in arguments):
            whole, part = arguments
            return int(whole.endswith(part) if function == "HasSuffix" else whole.startswith(part))
        if name == "slices.Contains" and isinstance(arguments[0], Items):
            return any_of(*(on_integers("==", item, arguments[1]) for item in arguments[0].elements))
        if name == "slices.Contains" and isinstance(arguments[0], Series):
            series, wanted = arguments
            position = variable("position")
            found = on_integers("==", as_formula(at_position(series.element, position)), as_formula(wanted))
            return in_some_turn(position, series.length, found)
        if function == "RoPE":
            return self.operations.rope(arguments[1], rotated=arguments[3])
        if name.startswith("nn.Attention"):
            _, query, key, value, *others = arguments
            projection = others[1] if function.endswith("VMLA") else None
            return self.operations.attention(query, key, value, projection)
        return UNKNOWN

    def _note_cache_settings(self, arguments: list[Value]) -> None:
        for settings in arguments:
            if isinstance(settings, Struct) and "ConvDim" in settings.fields:
                self._convolution_state = shaped(
                    settings.fields["ConvDim"], settings.fields.get("ConvChannels")
                )

    def _call_builtin(self, function: str, arguments: list[Value]) -> Value:
        if function in _INTEGER_TYPES:
            return as_formula(arguments[0])
        if function == "len":
            return self.length(arguments[0])
        if function in ("min", "max"):
            return reduce(lambda left, right: on_integers(function, left, right), map(as_formula, arguments))
        if function == "append" and isinstance(arguments[0], Items):
            return Items([*arguments[0].elements, *arguments[1:]])
        if function == "panic":
            error = arguments[0]
            if not isinstance(error, GoError):
                error = GoError(error if isinstance(error, str) else "")
            self._trace.fail_if(TRUE, "panic", error.message, *error.values)
        return UNKNOWN

    def _read_key(self, method: str, arguments: list[Value]) -> Value:
        """Mirrors the methods of `ggml.KV`, which give the default for a key of another type."""
        if method == "Architecture" or arguments[:1] == ["general.architecture"]:
            return self._architecture
        if method in _PER_LAYER_KEYS:
            name, default = _PER_LAYER_KEYS[method]
            layers = self._read_key("Uint", ["block_count"])
            return Series(layers, operation("per_layer", f"{self._architecture}.{name}", default, ELEMENT))
        if not arguments or not isinstance(arguments[0], str):
            return UNKNOWN
        name, *defaults = arguments
        if method == "Value":
            return merge(operation("has", name), External("value"), None)
        if not name.startswith(("tokenizer.", "general.")):
            name = f"{self._architecture}.{name}"
        if method in _SCALAR_KEYS:
            value_type, zero = _SCALAR_KEYS[method]
            return operation("key", name, value_type, as_formula([*defaults, zero][0]))
        if method in _ARRAY_KEYS:
            length = operation("count", name, _ARRAY_KEYS[method])
            series = Series(length, operation("item", name, ELEMENT))
            if defaults and defaults[0] is not None:
                return merge(less(0, length), series, defaults[0])
            return series
        return UNKNOWN

    def _make_tokenizer(self, function: str, arguments: list[Value]) -> Value:
        """Mirrors the tokenizers' constructors and `Encode`, which index the vocabulary's lists unchecked."""
        vocabulary = next((argument for argument in arguments if isinstance(argument, Struct)), None)
        if vocabulary is None:
            self._trace.record("doubt")
            return External("tokenizer")
        trace = self._trace
        tokens, types, scores = (
            self.length(vocabulary.fields.get(name)) for name in ("Values", "Types", "Scores")
        )
        out_of_range = "runtime error: index out of range"
        if function.startswith("NewSentencePiece"):
            for length in (tokens, scores, types):
                message = "runtime error: slice bounds out of range [:%d] with capacity %d"
                trace.fail_if(less(length, _LOGGED_TOKENS), "index", message, _LOGGED_TOKENS, length)
        stage, trace.stage = trace.stage, "request"
        trace.fail_if(less(tokens, 1), "index", out_of_range)
        if function != "NewWordPiece":
            trace.fail_if(less(types, tokens), "index", out_of_range)
        rows = operation("extent", 1, "token_embd.weight")
        for role in ("BOS", "EOS"):
            token = vocabulary.fields.get(role)
            if isinstance(token, Items) and token.elements:
                token = token.elements[0]
            is_outside = less(on_integers("-", rows, 1), as_formula(token))
            is_added = as_formula(vocabulary.fields.get(f"Add{role}", FALSE))
            trace.fail_if(all_of(is_added, is_outside), "index", "GGML_ASSERT(i01 >= 0 && i01 < ne01) failed")
        trace.stage = stage
        return External("tokenizer")


def _length(value: Value) -> Term:
    if value is None:
        return 0
    if isinstance(value, str):
        return len(value)
    if isinstance(value, Items):
        return len(value.elements)
    if isinstance(value, Series):
        return value.length
    if isinstance(value, Tensor):  # a field of the batch, which older releases hold as a slice
        return value.shape[0]
    return UNKNOWN


def _call_context(method: str, arguments: list[Value]) -> Value:
    if method in ("Input", "Layer", "Output", "Forward"):
        return CONTEXT
    if method.startswith(("FromInt", "FromFloat", "Zeros", "Empty")):
        return shaped(*arguments[1:])
    return UNKNOWN
