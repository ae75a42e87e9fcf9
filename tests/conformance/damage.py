"""Seeded changes to a healthy recipe. Some are harmless; the real build says which."""

import copy
from random import Random

_STOP_TEXTS = (
    "<|im_end|>",
    "<|eot_id|>",
    "<|end|>",
    "</s>",
    "<|fim_pad|>",
    "<|fim_prefix|>",
    "<|eom_id|>",
    "<eos>",
    "<|done|>",
)


def _own_keys(recipe):
    return [
        key for key in recipe["metadata"] if key.startswith(recipe["metadata"]["general.architecture"] + ".")
    ]


def _plain(value):
    return value["value"] if isinstance(value, dict) else value


def drop_key(recipe, random):
    del recipe["metadata"][random.choice(_own_keys(recipe))]


def retype_key(recipe, random):
    key = random.choice(_own_keys(recipe))
    value = _plain(recipe["metadata"][key])
    kinds = ["f64"] if isinstance(value, float | str) else ["i32", "u64", "f32", "u16"]
    recipe["metadata"][key] = {
        "type": random.choice(kinds),
        "value": 1.0 if isinstance(value, str) else value,
    }


def change_number(recipe, random):
    key = random.choice([key for key in _own_keys(recipe) if type(_plain(recipe["metadata"][key])) is int])
    value = _plain(recipe["metadata"][key])
    recipe["metadata"][key] = random.choice([value * 2, value + 1, max(value - 1, 1), [value] * 5])


def drop_tensor(recipe, random):
    del recipe["tensors"][random.choice(list(recipe["tensors"]))]


def add_tensor(recipe, random):
    name = random.choice(
        [
            "output.weight",
            "v.patch_embd.weight",
            "blk.0.attn_q.bias",
            "blk.1.ffn_up.scale",
            "blk.9.attn_norm.weight",
            "rope_freqs.weight",
        ]
    )
    recipe["tensors"].setdefault(name, random.choice([[128, 300], [128], [1], [32]]))


def reshape_tensor(recipe, random):
    shape = recipe["tensors"][random.choice(list(recipe["tensors"]))]
    shape[random.randrange(len(shape))] += 32


def change_vocabulary(recipe, random):
    metadata, vocabulary = recipe["metadata"], recipe["vocab"]
    random.choice(
        [
            lambda: vocabulary.update(size=302),
            lambda: vocabulary["tokens"].append({"id": 297, "text": "<|endoftext|>"}),
            lambda: metadata.update({"tokenizer.ggml.merges": None}),
            lambda: metadata.update(
                {"tokenizer.ggml.pre": random.choice([None, "acme", "minimax-m2", "qwen35"])}
            ),
            lambda: metadata.update({"general.name": "a phi-3 merge"}),
            lambda: metadata.update({"tokenizer.ggml.eos_token_id": {"type": "i32", "value": 299}}),
        ]
    )()


def change_special_tokens(recipe, random):
    for token_id, text in zip((295, 296, 297), random.sample(_STOP_TEXTS, 3), strict=True):
        recipe["vocab"]["tokens"].append(
            {
                "id": token_id,
                "text": text,
                "type": random.choice(["control", "control", "normal", "user_defined"]),
            }
        )
    role = random.choice(["eos", "eot", "eom", "padding"])
    recipe["metadata"][f"tokenizer.ggml.{role}_token_id"] = random.choice([295, 296, 294, 5000])


DAMAGES = (
    drop_key,
    retype_key,
    change_number,
    drop_tensor,
    add_tensor,
    reshape_tensor,
    change_vocabulary,
    change_special_tokens,
)


def damaged(recipe, seed):
    """(name, recipe) for each kind of damage."""
    for damage in DAMAGES:
        changed = copy.deepcopy(recipe)
        damage(changed, Random(f"{seed} {damage.__name__}"))
        yield damage.__name__, changed
