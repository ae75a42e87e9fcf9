"""Models the functions with which the loader reads a key or asks for a tensor, and follows its others.

A modelled call records a demand, and returns a formula. `LOADER_CALLS`, at the end, is their table.
"""

from __future__ import annotations

import re
from functools import partial
from typing import TYPE_CHECKING

from .. import terms
from ..cpp import Function
from ..cpp.calls import CALLS, NAMES_KEY_OR_TENSOR, container_method, first_argument, invalidate_outputs
from ..cpp.interpreter import Branch, Calls
from ..cpp.loops import LOOPS, run_loop
from ..cpp.syntax import Syntax, parse
from ..cpp.values import (
    Aggregate,
    Array,
    Closure,
    TensorName,
    Value,
    Variable,
    as_tensor_name,
    as_term,
    is_array_type,
    is_map_or_set_type,
)
from ..terms import INDEX, UNKNOWN, Bounds, Operation, Term
from . import loader_source

if TYPE_CHECKING:
    from .loader import Loader

_GGUF_TYPES = {
    "uint16_t": "u16",
    "uint32_t": "u32",
    "int32_t": "i32",
    "int": "i32",
    "uint64_t": "u64",
    "float": "f32",
    "bool": "bool",
    "std::string": "str",
    "llama_pooling_type": "u32",
}
"""The type that a key must have to be read into a variable of each C++ type."""
# The clause's `form` for each method that reads a key. get_key_or_arr into an array has "each".
_KEY_FORMS = {"get_key": None, "get_key_or_arr": "unless-array", "get_arr": "array", "get_arr_n": "length"}
_TENSOR_FINDERS = ("get_weight", "get_tensor_meta", "require_tensor_meta", "require_weight")
_LOADER_METHODS = (*_KEY_FORMS, *_TENSOR_FINDERS, "get_arch", "done_getting_tensors")
"""The methods that only llama_model_loader has, whatever its variable is called."""
# The keys that describe a file and not its model. Clauses are evaluated without them.
_DESCRIPTIVE_KEY = re.compile(r"general\.(?!name$)|quantize\.|split\.(?!count$)|tokenizer\.chat_template")
_HANDS_OVER_LOADING = re.compile(r"^[*&]?(?:ml|hparams|this|layer)$|LLM_KV_|create_tensor")
# Functions of C, C++ and ggml. They change nothing but through a pointer, an iterator or a lambda.
_OF_A_LIBRARY = re.compile(
    r"std::.*|gg(?:ml|uf)_\w+|GGML_(?:PAD|MIN|MAX)|\w+_cast|u?int\d*(?:_t)?|unsigned|LLM_(?:TN|KV)"
    r"|(?:sqrt|log|log2|exp|pow|round|floor|ceil|f?abs|fmax|fmin|l?lround)f?|isnan"
    r"|str(?:n?cmp|len|str)|mem(?:set|cpy)|snprintf"
)
# These two are matched against code without white space.
_INSERTS_UNLESS_NEGATIVE = re.compile(r"\{?if\((?P<item>\w+)>=0\)\{?(?P<set>\w+)\.insert\((?P=item)\);\}*")
_CHANGES_OR_LEAVES = re.compile(r"[^=!<>]=[^=]|\+\+|--|break|continue|return")


# Functions that are followed


def call_from_source(loader: Loader, name: str, arguments: list[Syntax]) -> Value:
    """Run one of the tree's own functions, or allow for one that cannot be followed."""
    if loader.this and loader_source.hparams_method(loader.index, name):
        return hparams_method(loader, name, arguments)
    qualifier, _, unqualified = name.rpartition("::")
    classes = loader.architecture.classes
    if qualifier:
        classes = (qualifier, "")
    if _OF_A_LIBRARY.fullmatch(name):
        _skip_library_call(loader, name, arguments)
        return UNKNOWN
    function = loader_source.function(loader.index, classes, unqualified)
    if not function or len(arguments) > len(Closure.of(function).parameters):  # or it is another overload
        _skip_unknown_call(loader, name, arguments)
        return UNKNOWN
    function = function._replace(body=loader.expand_macros(function.body))
    with loader.running(unqualified):
        return loader.follow(function, arguments)


def _skip_unknown_call(loader: Loader, name: str, arguments: list[Syntax]) -> None:
    """Allow for a function whose source is not at hand. Given only numbers, it may still take tensors."""
    if loader.hparams_are_frozen and not _hands_over_loading(arguments):
        loader.demand("opaque", f"a call of {name}", tensors=True)
        _skip_library_call(loader, name, arguments)
    else:
        loader.demand("opaque", f"a call of {name}", anything=True)


def _skip_library_call(loader: Loader, name: str, arguments: list[Syntax]) -> None:
    """Allow for whatever a function of a standard library may do with its arguments."""
    only_reads = name.endswith("_of")  # std::any_of and its like
    for argument in arguments:
        if argument.kind == "lambda_expression" and NAMES_KEY_OR_TENSOR.search(argument.text):
            loader.demand("opaque", f"a call of {name}", anything=True)
        invalidate_outputs(loader, argument, only_reads=only_reads)


def _hands_over_loading(arguments: list[Syntax]) -> bool:
    return any(_HANDS_OVER_LOADING.search(argument.text) for argument in arguments)


def _run_own_part(loader: Loader, arguments: list[Syntax]) -> Value:
    """Run the architecture's code for the current stage."""
    if loader.architecture.classes:  # a method, with variables of its own
        name = loader.function_name.replace("load_", "load_arch_")
        with loader.running(name), loader.block({}), loader.jump_target("break"):
            loader.follow(Function(owner="", name=name, parameters="", body=loader.own_part), [])
    else:  # a case of a switch, which sees the shared function's variables
        with loader.block(), loader.jump_target("break"):
            loader.run(parse(loader.own_part).body)
    if loader.hparams_are_frozen:
        loader.freeze_layers()
    return UNKNOWN


# Methods


def call_method(loader: Loader, owner: Syntax, name: str, arguments: list[Syntax]) -> Value:
    """Evaluate a method of the loader, the vocabulary, the hyperparameters, the model or a container."""
    if name in ("create_tensor", "create_tensor_as_view"):
        return LOADER_CALLS[name](loader, arguments)
    if owner.text in ("ml", "(*ml)") or name in _LOADER_METHODS:
        return _loader_method(loader, name, arguments)
    variable = loader.variable_of(owner)
    if variable and variable.path == "vocab":
        return _vocab_method(name)
    if variable and variable.path == "hparams":
        return hparams_method(loader, name, arguments)
    if variable and variable.path == "":  # the model
        return call_from_source(loader, name, arguments)
    if _hands_over_loading(arguments):
        loader.demand("opaque", f"a call of {name}", anything=True)
    return container_method(loader, owner, name, arguments)


def hparams_method(loader: Loader, name: str, arguments: list[Syntax]) -> Value:
    """Evaluate `hparams.name(arguments)`. An accessor such as `n_head(il)` becomes a definition."""
    function = loader_source.hparams_method(loader.index, name)
    if not function:
        if not loader.hparams_are_frozen:
            loader.demand("opaque", f"a call of {name}", anything=True)
        return UNKNOWN
    method = Closure.of(function, this="hparams")
    is_accessor = len(method.parameters) <= 1 and not name.startswith("set_")
    if not is_accessor or not loader.hparams_are_as_frozen:
        return loader.invoke(method, arguments)
    layer: Term = 0
    if arguments:
        layer = loader.term(arguments[0])
    formula = loader.definitions.get(name)
    if formula is None:
        formula = _formula_for_any_layer(loader, method)
    return loader.define(name, formula, layer)


def _formula_for_any_layer(loader: Loader, accessor: Closure) -> Term:
    """Run an accessor apart from the conditions and the loops around its call."""
    branch, loops = loader.branch, loader.loops
    loader.branch, loader.loops = Branch(), []
    formula = as_term(loader.invoke(accessor, [INDEX]))
    loader.branch, loader.loops = branch, loops
    return formula


def _vocab_method(name: str) -> Term:
    if name == "n_tokens":
        return terms.operation("tokens")
    if name == "n_token_types":
        key = "tokenizer.ggml.token_type_count"
        return terms.choose(terms.operation("has", key), terms.operation("key", key), 0)
    return UNKNOWN


def _loader_method(loader: Loader, name: str, arguments: list[Syntax]) -> Value:
    """Evaluate `ml.name(arguments)`."""
    if name in _KEY_FORMS:
        return _read_key(loader, name, *arguments)
    if name in _TENSOR_FINDERS:
        return _has_tensor(loader, arguments[0])
    if name == "llm_kv":
        return loader.evaluate(arguments[0])
    if name == "get_arch":
        return loader.architecture.constant
    if name == "done_getting_tensors" and arguments:
        loader.demand("opaque", "a partial load", tensors=True)
    elif any(_is_key_or_tensor(loader, argument) for argument in arguments):
        loader.demand("opaque", f"a call of {name}", anything=True)
        for argument in arguments[1:]:  # it may read the key into any of them
            loader.invalidate(argument)
    return UNKNOWN


def _is_key_or_tensor(loader: Loader, argument: Syntax) -> bool:
    return bool(NAMES_KEY_OR_TENSOR.search(argument.text) or as_tensor_name(loader.evaluate(argument)))


# Keys


def _read_key(
    loader: Loader, method: str, key_argument: Syntax, destination: Syntax, *options: Syntax
) -> Value:
    """Evaluate `ml.get_key(KEY, destination, required)` or its like. Return whether the key is found."""
    key = loader.evaluate(key_argument)
    variable = loader.variable_of(destination)
    if not isinstance(key, str) or not variable:
        loader.demand("opaque", "a key with a computed name", tensors=False)
        loader.invalidate(destination)
        return UNKNOWN
    if _DESCRIPTIVE_KEY.match(key):
        if not options or options[-1].kind != "false":
            loader.demand("opaque", f"the key {key}", tensors=False)
        loader.invalidate(destination)
        return UNKNOWN
    declared_type = loader.type_of(variable.path)
    into_array = is_array_type(declared_type) and variable.subscript is None

    remaining = list(options)
    form = _KEY_FORMS[method]
    length = None
    if method == "get_key_or_arr" and into_array:  # the length comes before `required`
        form = "each"
        length = loader.term(remaining.pop(0))
    required: Term = 1
    if remaining:
        required = terms.truth(loader.term(remaining.pop(0)))
    gguf_type = None if form == "length" else _gguf_type(declared_type)
    loader.demand("key", key, form=form, type=gguf_type, length=length, required=required)

    # Past this point a required key is there, or the load would have stopped.
    found = terms.any_of(required, _is_readable(key, form))
    old = loader.read(variable)
    if into_array and isinstance(old, Array):
        _store_array(loader, variable, old, key, found, length)
    else:
        value = terms.operation("count" if form == "length" else "key", key)
        loader.write(variable, terms.choose(found, value, as_term(old)))
    return found


def _store_array(
    loader: Loader, variable: Variable, old: Array, key: str, found: Term, length: Term | None
) -> None:
    if length is None:
        length = terms.operation("count", key)
    if "vector" in loader.type_of(variable.path):  # it is resized to fit
        is_replaced = terms.all_of(found)
        size = terms.choose(found, length, old.size)
    else:
        is_replaced = terms.all_of(found, terms.apply("<", INDEX, length))
        size = old.size
    element = terms.choose(is_replaced, terms.operation("item", key, INDEX), old.element)
    loader.write(variable, Array(element, size))


def _get_key_macro(loader: Loader, arguments: list[Syntax]) -> Value:
    """Evaluate the macro with which early builds read a key."""
    _context, destination, getter, _type, required, key, *_ = arguments
    if getter.text == "gguf_get_arr_n":
        return _read_key(loader, "get_arr_n", key, destination, required)
    return _read_key(loader, "get_key", key, destination, required)


def _find_key(loader: Loader, arguments: list[Syntax]) -> Value:
    _context, key_argument, *_ = arguments
    key = loader.evaluate(key_argument)
    if not isinstance(key, str):
        return UNKNOWN
    return terms.choose(terms.operation("has", key), 0, -1)


def _gguf_type(declared_type: str) -> str | None:
    """Return the GGUF type for a C++ variable, or for the elements of an array."""
    outer, *parameters = re.split(r"[<,>]", declared_type)
    if is_array_type(declared_type):
        element, *_ = parameters
        return _GGUF_TYPES.get(element.strip())
    return _GGUF_TYPES.get(outer.strip())


def _is_readable(key: str, form: str | None) -> Term:
    """Return the condition that the file has a key in the form that the loader asks for."""
    is_present = terms.operation("has", key)
    is_array = terms.operation("listed", key)
    if form == "array":
        return is_array
    if form == "unless-array":
        return terms.all_of(is_present, terms.negate(is_array))
    return is_present


# Sets, with which a loader counts the different items of a key


def range_loop(loader: Loader, loop: Syntax) -> None:
    """Run a range loop, which may fill a set with a key's items or test the items of such a set."""
    if not _fill_set(loader, loop) and not _test_set(loader, loop):
        LOOPS["for_range_loop"](loader, loop)


def _fill_set(loader: Loader, loop: Syntax) -> bool:
    """Run `for (auto x : items) if (x >= 0) set.insert(x);`. Return whether the loop is that.

    The set must be empty, and the array must hold a key's items and be negative elsewhere.
    """
    insertion = _INSERTS_UNLESS_NEGATIVE.fullmatch("".join(loop["body"].text.split()))
    if not insertion or insertion["item"] != loop["declarator"].text.lstrip("& "):
        return False
    target = loader.scope.get(insertion["set"])
    if not target or loader.loops or loader.read(target) != Array(UNKNOWN, size=0):
        return False
    array = loader.variable_of(loop["right"])
    if not array or not loader.type_of(array.path).startswith("std::array<int32_t"):
        return False
    key = _key_in_negative_array(loader.read(array))
    if key is None or loop["type"].text not in ("auto", "int", "int32_t"):
        return False
    loader.write(target, Array(UNKNOWN, size=_if_listed("distinct", key)))
    return True


def _key_in_negative_array(items: Value) -> Term | None:
    """Return the key that `get_arr` has read into an array which was all negative before."""
    if not isinstance(items, Array) or not isinstance(items.element, Operation) or items.element.op != "if":
        return None
    condition, item, default = items.element.operands
    if not isinstance(item, Operation) or item.op != "item" or not isinstance(default, int) or default >= 0:
        return None
    key, position = item.operands
    is_in_key = terms.apply("<", INDEX, terms.operation("count", key))
    if position is not INDEX or condition is not terms.all_of(terms.operation("listed", key), is_in_key):
        return None
    return key


def _test_set(loader: Loader, loop: Syntax) -> bool:
    """Run a loop that only throws for some items of a set that `_fill_set` made. Return whether it is that.

    It goes through the key's items instead, since meeting one of them twice changes nothing.
    """
    variable = loader.scope.get(loop["right"].text)
    if (
        not variable
        or not is_map_or_set_type(loader.type_of(variable.path))
        or not _only_throws(loop["body"])
    ):
        return False
    items = loader.read(variable)
    if not isinstance(items, Array) or not isinstance(items.size, Operation) or items.size.op != "if":
        return False
    _, size, _ = items.size.operands
    if not isinstance(size, Operation) or items.size is not _if_listed("distinct", size.operands[0]):
        return False
    (key,) = size.operands

    def declare_item(counter: Operation) -> None:
        item = terms.operation("item", key, counter)
        loader.bind(loop["declarator"], item)
        loader.run_either(terms.apply("<", item, 0), then=partial(loader.jump, "continue"))

    run_loop(loader, Bounds(0, _if_listed("count", key)), loop["body"], declare_item)
    return True


def _only_throws(body: Syntax) -> bool:
    """Tell whether a block is one `if` without an `else`, whose own block ends with a `throw`."""
    match body.children:
        case [test] if test.kind == "if_statement" and "alternative" not in test.fields:
            throws = [step.kind for step in test["consequence"].children[-1:]] == ["throw_statement"]
            return throws and not _CHANGES_OR_LEAVES.search("".join(test.text.split()))
    return False


def _if_listed(function: str, key: Term) -> Term:
    return terms.choose(terms.operation("listed", key), terms.operation(function, key), 0)


# Tensors


def _has_tensor(loader: Loader, name_argument: Syntax) -> Term:
    name = as_tensor_name(loader.evaluate(name_argument))
    if name is None:
        return UNKNOWN
    return name.present


def _find_tensor(loader: Loader, arguments: list[Syntax]) -> Value:
    _context, name, *_ = arguments
    return terms.choose(_has_tensor(loader, name), 0, -1)


def _tensor_name(loader: Loader, arguments: list[Syntax]) -> Value:
    """Evaluate `tn(LLM_TENSOR_X, "suffix", layer, expert)`, where all but the first are optional."""
    constant, *rest = map(loader.evaluate, arguments)
    if not isinstance(constant, str):
        return UNKNOWN
    if rest and arguments[1].kind == "null":  # nullptr for the suffix
        rest.pop(0)
    suffix = "".join(f".{value}" for value in rest if isinstance(value, str))
    numbers = [as_term(value) for value in rest if not isinstance(value, str)]
    tensor = loader_source.tensor(loader.index, loader.architecture.constant, constant)
    if tensor.name_format is None:
        if loader_source.names_tensors_by_architecture(loader.index):
            return TensorName(None)
        return UNKNOWN
    if len(numbers) > 2:
        return UNKNOWN
    numbers += [-1, -1]  # the defaults of the layer and the expert
    return TensorName(
        pattern=tensor.name_format.replace("%d", "{}") + suffix,
        numbers=tuple(numbers[: tensor.name_format.count("%d")]),
        unused=tensor.unused,
    )


def _create_tensor(loader: Loader, arguments: list[Syntax], is_view: bool) -> Value:
    """Evaluate `create_tensor(..., name, {shape}, flags)`. Return whether the result is not null."""
    values = [loader.evaluate(argument) for argument in arguments]
    shapes = {at: value for at, value in enumerate(values) if isinstance(value, Aggregate)}
    if not shapes:
        loader.demand("opaque", "a tensor with a computed shape", tensors=True)
        return UNKNOWN
    shape_at = min(shapes)
    name = as_tensor_name(values[shape_at - 1])
    shape = [as_term(dimension) for dimension in shapes[shape_at].items]
    options = arguments[shape_at + 1 :]
    if is_view:
        options = options[1:]  # the first is the view's offset
    flags, required = _tensor_options(loader, options)

    if name is None:
        loader.demand("opaque", "a tensor with a computed name", tensors=True)
        return UNKNOWN
    if name.pattern is None:
        loader.run_either(required, then=lambda: loader.refuse("missing tensor '__missing__'"))
        return 0
    skipped = terms.any_of(int(name.unused), _has_flag(loader, flags, "TENSOR_SKIP"))
    loader.demand(
        "tensor",
        name.pattern,
        numbers=list(name.numbers),
        shape=shape,
        required=required,
        skipped=skipped,
        again=_has_flag(loader, flags, "TENSOR_DUPLICATED"),
        reshaped=_has_flag(loader, flags, "TENSOR_ALLOW_RESHAPE"),
    )
    if required == 1:
        return terms.all_of(terms.negate(skipped))
    return terms.all_of(terms.negate(skipped), name.present)


def _tensor_options(loader: Loader, options: list[Syntax]) -> tuple[Term, Term]:
    """Return a tensor's flags, and the condition under which it is required."""
    option = next((option for option in options if "backend" not in option.text.lower()), None)
    if option is None:
        return 0, 1
    has_flags = loader.number("TENSOR_NOT_REQUIRED") or loader.number("TENSOR_DUPLICATED")
    if option.kind in ("true", "false") and not has_flags:  # this argument was once `bool required`
        return 0, int(option.kind == "true")
    flags = loader.term(option)
    return flags, terms.all_of(terms.negate(_has_flag(loader, flags, "TENSOR_NOT_REQUIRED")))


def _has_flag(loader: Loader, flags: Term, constant: str) -> Term:
    bit = loader.number(constant)
    if not bit:  # the build lacks this flag, or has it under a name that makes `flags` unknown
        return terms.choose(terms.apply("<", flags, 0), UNKNOWN, 0)
    return terms.truth(terms.apply("&", flags, bit))


LOADER_CALLS: Calls = {
    **CALLS,
    "GGUF_GET_KEY": _get_key_macro,
    "gguf_find_key": _find_key,
    "kv": first_argument,  # an LLM_KV_ constant already stands for the key's name
    "gguf_find_tensor": _find_tensor,
    "tn": _tensor_name,
    "create_tensor": partial(_create_tensor, is_view=False),
    "create_tensor_as_view": partial(_create_tensor, is_view=True),
    loader_source.OWN_PART.removesuffix("();"): _run_own_part,
}
